"""Parsers of single cells, and the escaping that exports and imports share."""
