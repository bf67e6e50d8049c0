"""Checks of a target against the training rows: columns, label shift and novelty."""
