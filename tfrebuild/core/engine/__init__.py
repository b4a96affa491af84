"""Runs a list of steps: the compiler, the passes, the ledgers between them, the keyed exchange, and parts."""
