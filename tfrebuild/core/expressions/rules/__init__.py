"""The user's filter, keys and weights, evaluated over batches."""
