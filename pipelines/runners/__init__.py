"""The runners that a pipeline can run on, and what each needs."""
