"""Arranges a design's group effects into Gaussian fields, and approximates its rows for them."""
