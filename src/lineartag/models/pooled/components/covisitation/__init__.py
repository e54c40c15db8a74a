"""What other users have just chosen before and after a user's latest items."""
