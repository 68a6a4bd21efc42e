"""R calls and scripts, read as text and never run."""
