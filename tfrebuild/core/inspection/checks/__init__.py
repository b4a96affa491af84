"""Whether a dataset is fit to train on: how it differs from another, and what in it breaks a schema or leaks."""
