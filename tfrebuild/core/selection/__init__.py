"""Deciding how often each record is written, and to which split."""
