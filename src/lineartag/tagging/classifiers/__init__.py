"""The first-stage linear classifiers and their solvers."""
