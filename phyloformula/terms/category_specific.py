"""`cs(x)`: effects that differ between the thresholds of an ordinal response."""
