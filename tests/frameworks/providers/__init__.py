"""One module per wire protocol. Each has `read(body)`, `answer(request)` and `events(request)` for streaming."""
