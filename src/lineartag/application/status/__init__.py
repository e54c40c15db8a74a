"""A deployment's health, counts and metrics."""
