"""What to run, in which order, and how often."""
