"""Other recommenders. Each is a tuple of settings that can be fitted to a task."""
