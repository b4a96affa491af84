"""The first pass: it checks, profiles and evaluates every record, and keeps a ledger."""
