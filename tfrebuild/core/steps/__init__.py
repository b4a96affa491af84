"""A rebuild as steps that exchange messages. docs/architecture.md draws them."""
