"""What `replay`, `explain`, `tune` and `policy test` share: their sources of history, and how they print."""
