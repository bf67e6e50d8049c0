"""Kernel logistic regression and kernel ridge regression as functions on arrays."""
