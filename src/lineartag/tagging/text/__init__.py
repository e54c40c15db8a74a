"""From text to tokens, phrases and features."""
