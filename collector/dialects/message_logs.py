"""Reads the events in which the GenAI conventions log a model call's messages."""

from tripcoil.collector.dialects.base import LINK, Dialect, SpanCall
from tripcoil.collector.dialects.messages import Message, Transcript, answer, message, transcript
from tripcoil.collector.dialects.values import decoded, dig, first, first_name, name
from tripcoil.collector.records import LogRecord, Span

DETAILS = "gen_ai.client.inference.operation.details"  # one event with all the messages, in the latest conventions
CHOICE = "gen_ai.choice"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
MESSAGE_EVENTS = {DETAILS, CHOICE, *_ROLES}


class MessageLogs(Dialect):
    """The messages that the official OpenAI instrumentation and others like it log beside a model span."""

    title = "OpenTelemetry GenAI logs"
    content_fix = "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true"

    def read_logs(self, records: list[LogRecord]) -> SpanCall:
        """The transcript in one model call's records. The call itself is counted from its span."""
        head = records[0]
        span = Span(
            head.trace_id, head.span_id, "", "", head.time, head.time, head.attributes, head.resource, head.scope
        )
        call = SpanCall(LINK, span, self, name(head.scope), head.time, agent="")
        call.session = first_name(head.attributes.get, self.session)
        if inputs := [record for record in records if record.event_name in _ROLES]:
            call.inputs = Transcript(inputs, _logged_message)
        for record in records:
            if record.event_name == CHOICE:
                call.output = message(dig(decoded(record.body), "message"))
            elif record.event_name == DETAILS:
                call.inputs = transcript(first(record.attributes.get, self.inputs))
                call.output = answer(first(record.attributes.get, self.outputs))
        return call


def _logged_message(record: LogRecord) -> Message:
    body = decoded(record.body)
    return message({**(body if type(body) is dict else {}), "role": _ROLES[record.event_name]})
