"""The recommendation models. Loading and serving them imports no JAX; fitting and fold-in do."""
