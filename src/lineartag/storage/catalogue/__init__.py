"""Items and tags."""
