"""Cross-validation: the density of each row given the others, by importance sampling or by refitting."""
