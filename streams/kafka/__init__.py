"""The host for fleets: the same stages on Apache Kafka, in three roles that scale on their own."""
