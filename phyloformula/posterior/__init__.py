"""A design with its draws, and what all results share. Nothing here knows how they were sampled."""
