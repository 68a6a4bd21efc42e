"""From formula text to a `Spec`, which holds no data."""
