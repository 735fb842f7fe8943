"""The OpenTelemetry protocol: its two encodings, and its two transports around one Receiver."""
