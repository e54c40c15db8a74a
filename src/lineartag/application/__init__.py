"""The use cases, which the services and the commands share."""
