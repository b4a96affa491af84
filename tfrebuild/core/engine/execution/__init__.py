"""What every runner needs from a task: its elements, their bulk, and word of progress and failure."""
