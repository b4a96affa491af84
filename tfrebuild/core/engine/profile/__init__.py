"""What `inspect`, `diff` and `verify` learn about the values of features."""
