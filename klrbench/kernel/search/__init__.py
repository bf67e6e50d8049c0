"""Hyperparameter searches for the kernel models."""
