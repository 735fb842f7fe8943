"""The adapters that are a `guarded` function. Each module's `build` makes an agent as a user would.

build(guard, tools, stream=False, helper=tools of a sub-agent) gives a function from a task to the agent's answer.
`delegate(brief)` is the call that asks the sub-agent, and `particular(stage)` tests what only that framework has.
"""
