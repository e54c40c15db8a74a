"""Write transactions and queues: the outbox, streams, dead letters, staged imports and leases on rows."""
