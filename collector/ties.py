"""The bits of `Step.ties`, by which the collector tells the linker what is still open about a step."""

WRAPPED = 1  # `agent` is only the span around this round of the loop, whose own parent is not yet known
CLOSES = 2  # the wrapper `span_id` has ended, and was the child of `agent`
NESTABLE = 4  # `session` may be an id that the framework made up for a sub-agent
PROVISIONAL = 8  # `session` is another trace's id, standing in until a real id is known
OPENS = 16  # the first call of a conversation whose link key an earlier one may have had
TOLD = 32  # sent by the link key in `name`, which therefore needs no answer
