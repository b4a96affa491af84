"""Descriptions of a dataset for people: short phrases, and the HTML page."""
