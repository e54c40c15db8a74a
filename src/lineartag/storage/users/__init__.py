"""Users, with their feedback, edits, interests and impressions."""
