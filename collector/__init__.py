"""OTLP in, Steps out.

1. `otlp/` and `files` decode a request into a Batch of `records`. `history/` reads other tools' files.
2. `translate` makes its Steps: `dialects/` read SpanCalls, `span_tree` relates them, `steps` digests them, and
   `link_keys` routes them. A server does this in `time_slices`, for what `admission` lets in.
3. `linker` finds the session of steps that name none. Only it and `agent_instances` keep state between requests.

Beside that path, `traffic_stats` counts the traffic and `doctor` says what it lacks.
"""
