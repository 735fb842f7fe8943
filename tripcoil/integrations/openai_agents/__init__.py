"""The OpenAI Agents SDK. Its hooks can only watch, so models and tools are wrapped, and are inert in other runs."""

from tripcoil.integrations.openai_agents.runner import GuardedRunner

__all__ = ["GuardedRunner"]
