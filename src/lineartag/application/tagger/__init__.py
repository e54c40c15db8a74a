"""The tagger's background work: updating the dictionary, training, and finding topics."""
