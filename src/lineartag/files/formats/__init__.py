"""Splitting delimited text, JSON Lines, Parquet and workbooks into batches of raw cells."""
