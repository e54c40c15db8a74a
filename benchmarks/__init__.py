"""The recommender beside other libraries, for accuracy and speed. `__main__` says how to run it."""
