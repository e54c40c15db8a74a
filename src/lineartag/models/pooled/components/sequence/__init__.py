"""A gated linear recurrence over a user's latest interactions, which predicts the next one."""
