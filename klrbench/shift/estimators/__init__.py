"""Estimators of the importance weights q(y) / p(y) under label shift."""
