"""Process infrastructure: settings, logging, metrics, TLS, credentials and local addresses."""
