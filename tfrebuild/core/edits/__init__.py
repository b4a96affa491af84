"""Changing records: values that the scan computes, and the costly edits of the records that are kept."""
