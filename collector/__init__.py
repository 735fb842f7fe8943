"""OTLP in, Steps out."""
