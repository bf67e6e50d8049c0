"""The solver for kernel logistic regression, with the exact kernel or Nyström features."""
