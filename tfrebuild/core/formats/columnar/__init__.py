"""What the formats share whose files declare their columns: Parquet and Arrow."""
