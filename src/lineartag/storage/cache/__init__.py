"""The serving cache: the data in Redis that recommendations are computed from."""
