"""Running jobs: refits, rollbacks, imports, exports, crawls and retagging."""
