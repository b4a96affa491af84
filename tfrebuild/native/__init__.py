"""The C++ core, and the way between it, NumPy and Arrow. The sources ship too, for workers to compile."""
