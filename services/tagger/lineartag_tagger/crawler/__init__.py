"""Fetches pages and feeds, and stores the pages for the tagger."""
