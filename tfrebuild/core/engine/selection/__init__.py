"""The keyed exchange, and the seeds, by which steps decide about records without moving them."""
