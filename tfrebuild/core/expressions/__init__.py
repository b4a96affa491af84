"""The expression language: one evaluator, and array operations for it to run on."""
