"""One agent for each framework. `run(run)` plays one story as a user of that framework would, and gives its answer.

`run` has a `ticket`, a `task`, the URL of an `mcp` server or None, whether to `stream`, and a `guard` or None.
"""
