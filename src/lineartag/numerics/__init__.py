"""Array types, sparse and dense linear algebra, and compilation helpers. No I/O."""
