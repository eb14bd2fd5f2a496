"""The camera kit."""
