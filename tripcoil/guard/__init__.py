"""The host that runs the core inside an agent's process, and refuses a call before it runs."""
