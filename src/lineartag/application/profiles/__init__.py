"""Learning users' profiles, and publishing a model version with them."""
