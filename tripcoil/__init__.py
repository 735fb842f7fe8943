"""An OpenTelemetry-native monitor and circuit breaker for LLM agents."""
