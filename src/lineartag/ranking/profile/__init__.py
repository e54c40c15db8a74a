"""A user's learned profile with their edits applied."""
