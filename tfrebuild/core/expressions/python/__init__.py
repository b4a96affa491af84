"""Users' Python functions: how they are loaded, and what they use."""
