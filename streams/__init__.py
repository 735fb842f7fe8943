"""The pipeline, and the two server hosts that run it: embedded, and Kafka with Faust."""
