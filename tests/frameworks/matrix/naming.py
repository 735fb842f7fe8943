"""How each instrumentation is told a session's id, as the examples do it."""

from contextlib import nullcontext


def openinference(ticket):
    from openinference.instrumentation import using_session

    return using_session(ticket)


def langfuse(ticket):
    from langfuse import propagate_attributes

    return propagate_attributes(session_id=ticket)


def logfire(ticket):
    from logfire import set_baggage

    return set_baggage(**{"gen_ai.conversation.id": ticket})


def openlit(ticket):
    from openlit import using_attributes

    return using_attributes({"session.id": ticket})


def processor(ticket):
    from session_id import session_id

    session_id.set(ticket)  # each run is a task, with a context of its own
    return nullcontext()
