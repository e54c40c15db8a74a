"""A self-hosted recommender whose users can read and edit what it has learned about them."""
