"""Proxies that put a Guard between an agent and its model, or its MCP server (mcp.py).

One request to a model, in the order to read it:

    proxy.py          takes it, and passes on any other route as it is
    request.py        splits its transcript, and decodes the items that are asked for (apis/ has each API's forms)
    conversations.py  finds the conversation that it continues, and so its session and agent (identity.py)
    conversation.py   reads what is new in it as the Guard's steps, and asks the Guard about each call (calls.py)
    edits.py          puts back the nudges and refusals that the model has seen and the client has not
    exchange.py       sends it, relays the reply (framing.py), and asks again if all its tool calls were blocked
"""
