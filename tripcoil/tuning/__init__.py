"""What a policy would have done to past runs, why, and which policy would do better."""
