"""One model on several trees or data sets: its parts, their sampling, and their pooled draws."""
