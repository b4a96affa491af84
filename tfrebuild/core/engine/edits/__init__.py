"""Changing the features of a batch of records: what several steps have in common."""
