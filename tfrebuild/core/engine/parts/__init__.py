"""Files of changed records, named by what made them, so that a later run can use them again."""
