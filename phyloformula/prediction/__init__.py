"""Predictions: for the fitted rows, for new data and new levels, and at ancestors."""
