"""A Guard's link to a server. Nothing here may hang or crash the agent."""
