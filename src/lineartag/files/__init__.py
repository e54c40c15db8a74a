"""Reading and writing data files.

A file is read in four stages:

1. `sources` opens and decompresses it.
2. `formats` splits it into batches of raw cells, whose columns `schema` matches by their headers.
3. `reading` parses each column with a function from `cells`, and reports bad rows by line number.
4. `file_types` defines the columns of each type of file, and builds its records.

`loaders` and `movielens` read whole files into memory, and `writing` writes exports.
"""
