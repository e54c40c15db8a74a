"""The catalogue in memory, with its indexes."""
