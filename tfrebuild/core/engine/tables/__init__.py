"""Tables for `join`, `exclude` and weights. The formats read them, as they read any input."""
