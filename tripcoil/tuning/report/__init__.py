"""The page that `tune` writes: one file, with no script and nothing to fetch."""
