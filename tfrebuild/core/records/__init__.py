"""What records hold: statistics, the fields that follow from them, and their Arrow form."""
