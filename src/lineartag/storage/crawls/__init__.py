"""The crawler's queue, feeds and results."""
