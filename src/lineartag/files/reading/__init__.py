"""Parsing and validating the batches of a table."""
