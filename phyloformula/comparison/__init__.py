"""Comparing models: cross-validation, evidence and weights."""
