"""Model versions, and the data that they are fitted to and served with."""
