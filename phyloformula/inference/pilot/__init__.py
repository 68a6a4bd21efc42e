"""Finds where the posterior lies and its shape there, before NUTS starts."""
