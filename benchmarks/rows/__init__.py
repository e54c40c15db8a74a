"""The measurements. Each yields lines of the table."""
