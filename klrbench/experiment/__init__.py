"""Experiment configs, scenarios, methods and the runner that executes them."""
