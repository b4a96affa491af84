"""Writing shards and the files beside them, and committing the result."""
