"""The web page and the JSON gateway: a gRPC client like any other frontend."""
