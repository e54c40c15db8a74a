"""The gRPC server. It serves lists from Redis and memory, and does not import JAX."""
