"""What the collector tells the linker about a step, in `Step.link_flags`."""


class LinkFlags:
    """Plain integers, since IntFlag's operators are too slow for every span."""

    IN_WRAPPER = 1  # `agent` is only the span around one round of the loop, whose parent is not yet known
    ENDS_WRAPPER = 2  # the wrapper span `span_id` has ended, and its parent is `agent`
    MAYBE_SUB_SESSION = 4  # `session` may be an id that the framework generated for a sub-agent
    PROVISIONAL = 8  # `session` is another trace's id, used until the real id is known
    NEW_CONVERSATION = 16  # the first call of a conversation; an earlier one may have had the same link key
    FROM_PEER = 32  # sent by the link key in `name`, which needs no reply
