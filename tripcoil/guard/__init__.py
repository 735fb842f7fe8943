"""The SDK that refuses an agent's calls before they run. Users import its names from `tripcoil`.

One tool call, in the order to read it:

    api.py         `Guard.tool` wraps a function, and `Guard.session` (session.py) says whose calls follow
    decorator.py   names the arguments, finds the caller's `AgentContext` (context.py) and makes a `ToolCall`
    admission.py   lets it go ahead at once if no command aims at its session and no limit is near; else claims a write
    attempt.py     asks the core's `admit` (detectors/admit.py), waits out a short pause, and raises a refusal
    running.py     runs the tool, while its estimate is reserved against the budgets
    tool_call.py   `finish` digests the result or the error (results.py) into a Step
    engine.py      has the core judge the Step, and keeps the commands that it triggers in the session's memory.py

A model call (model_call.py) is an `Attempt` too. What one session cannot decide, such as a claim, goes to the
engine's backend.py: a server (server/), or with none the Guard's own claim store (alone/).
"""
