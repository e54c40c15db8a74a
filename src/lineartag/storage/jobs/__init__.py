"""Jobs, their leases and their subtasks."""
