"""Checking and comparing models: cross-validation, residuals, hypotheses, evidence and weights."""
