"""The handlers. Every module here is imported at start-up, and each function with `@rpc(...)` serves one method."""
