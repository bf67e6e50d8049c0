"""Datasets: reading files and frames, inferring column types, and loading from sources."""
