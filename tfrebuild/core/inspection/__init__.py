"""What `inspect`, `verify` and `diff` judge, and the pages that show it."""
