"""What a session has spent, and the limits on it."""
