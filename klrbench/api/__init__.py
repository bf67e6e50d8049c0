"""The Python interface for running experiments and loading their results."""
