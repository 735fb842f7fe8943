"""The SDK that refuses an agent's calls before they run. Users import its names from `tripcoil`.

One tool call, in the order to read it:

    api.py            `Guard.tool` wraps a function, and `Guard.session` (session.py) starts a turn
    decorator.py      names the arguments, finds the caller's `AgentContext` (context.py) and makes a `ToolCall`
    admission.py      admits it at once if no command or limit applies; otherwise checks it and claims a write
    attempt.py        asks the core's `admit` (detectors/admit.py), waits out a short pause, and raises a refusal
    running.py        runs the tool, while its estimate is reserved against the budgets
    tool_call.py      `finish` turns the result or the error (results.py) into a Step, and settles a write (writes.py)
    engine.py         has the core judge the Step, and keeps the resulting commands in local_session.py

A model call (model_call.py) is an `Attempt` too. Claims, service breakers and daily caps span sessions, so they go to
backend.py, which server/backend.py extends for a connected Guard. sansio.py lets sync and async calls share this code.
"""
