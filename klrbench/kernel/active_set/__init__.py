"""Kernel logistic regression for many classes, with sparse coefficients and no stored kernel."""
