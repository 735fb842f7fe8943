"""Proxies that put a Guard between an agent and its model, or its MCP server."""
