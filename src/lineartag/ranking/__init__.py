"""Ranked lists with reasons, from a catalogue, a model and a user's profile. No I/O."""
