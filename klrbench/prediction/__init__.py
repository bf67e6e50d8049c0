"""Fitting on a labelled table, adapting to a target, and saving the fitted model."""
