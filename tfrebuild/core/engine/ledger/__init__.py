"""What stands for the records between passes: where each is, and what was decided about it."""
