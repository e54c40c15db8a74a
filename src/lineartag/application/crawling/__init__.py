"""The crawler's use cases: parsing the outcome of a fetch, resolving a page to an item, and recording the result."""
