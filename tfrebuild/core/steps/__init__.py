"""The steps of a config, one module each. `config/steps.py` has their table."""
