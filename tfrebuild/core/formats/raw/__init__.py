"""What the formats share whose files declare no types: CSV, JSON lines, tars and folders of media."""
