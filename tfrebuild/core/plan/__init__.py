"""From totals to the plan: how many records each split and shard gets."""
