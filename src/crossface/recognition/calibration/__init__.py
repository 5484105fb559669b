"""Fitting a model's thresholds, cohort and margins to labeled images."""
