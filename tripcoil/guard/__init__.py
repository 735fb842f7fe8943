"""The SDK that refuses an agent's calls before they run. Users import its names from `tripcoil`.

One tool call, in the order to read it:

    api.py         `Guard.tool` wraps a function, and `Guard.session` (session.py) says whose calls follow
    decorator.py   names the arguments, finds the caller's `AgentContext` (context.py) and makes a `ToolCall`
    tool_call.py   `admit` lets it go ahead if no command aims at its session and no limit is near (terms.py)
    admission.py   decides any other: commands, limits, waiting and refusal (attempt.py), and a write's claim
    running.py     runs the tool, while its estimate is held against the budgets (holds.py)
    tool_call.py   `finish` digests the result or the error (results.py) into a Step
    engine.py      has the core judge the Step, and keeps the commands that it draws in the session's memory.py

A model call (model_call.py) is an `Attempt` too. What one session cannot decide, such as a claim, goes to the
engine's backend.py: a server (server/), or with none the Guard's own book (alone/).
"""
