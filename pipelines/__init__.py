"""Whole jobs, and the runners that they run on. Beam is imported only when a pipeline is built."""
