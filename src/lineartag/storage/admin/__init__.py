"""Backups, exports, retention, keys and heartbeats."""
