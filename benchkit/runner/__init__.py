"""What executes on a board."""
