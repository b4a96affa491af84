"""What a step is, and how a list of steps is cut into passes over the records."""
