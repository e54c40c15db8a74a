"""Scoring items, and selecting the top k with their reasons."""
