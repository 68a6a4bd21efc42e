"""What can be asked of draws. Nothing here knows how they were sampled."""
