"""Pages, and the tagger's dictionary, models and results."""
