"""Datasets as Python objects, and the parsing specs behind them."""
