"""Inference of column types, and conversion of raw columns to features."""
