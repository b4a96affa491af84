"""The config file: YAML, overrides and the validated model."""
