"""Learners and fitted models, with their feature encoding, folds and cost estimates."""
