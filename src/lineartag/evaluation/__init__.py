"""Measuring models and taggers on held-out data, with the code that the services run. No I/O."""
