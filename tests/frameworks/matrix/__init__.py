"""Every story on every set-up. docs/frameworks.md says how to run and record it."""
