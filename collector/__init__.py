"""OTLP in, Steps out.

1. `otlp/` and `files` decode a request into a Batch of `records`.
2. `translate` makes its Steps: `dialects/` read Calls, `family` relates them, `steps` digests them, and `routes`
   chooses each one's way. A server does this in stretches, through `pacing`.
3. `linker` finds the session of steps that name none. Only it and its `lanes` keep state between requests.

Beside that path, `survey` tallies the traffic and `doctor` says what it lacks.
"""
