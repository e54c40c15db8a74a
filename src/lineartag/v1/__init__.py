"""The gRPC API: stubs generated from proto/ by tools/generate_stubs.py."""
