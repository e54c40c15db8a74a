"""The schema of each type of file, and the conversion of its rows to records."""
