"""`tfrebuild why`: from the trails that ledgers keep, to a row for each record of the input."""
