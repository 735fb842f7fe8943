# Writes every span to the Kafka topic otlp_spans, and sends a sample to the backend that you already have.
# tripcoil reads it with: tripcoil serve --kafka HOST:PORT --otlp-topic otlp_spans
# To adapt your own configuration, copy the parts named "tripcoil".
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 64 # batches of model calls pass the default of 4
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}
        max_request_body_size: 67108864

processors:
  probabilistic_sampler:
    sampling_percentage: ${env:BACKEND_SAMPLING_PERCENT:-10}
  batch:
  # Also keeps an outage of Kafka from failing the agent's export, and with it the other pipeline.
  batch/tripcoil:
    timeout: 100ms

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
  kafka/tripcoil:
    brokers: ["${env:KAFKA_BROKER:-127.0.0.1:9092}"]
    traces:
      topic: otlp_spans
      encoding: otlp_proto
    partition_traces_by_id: true # keeps the steps of a trace in order
    producer:
      required_acks: -1
      compression: gzip
    sending_queue:
      num_consumers: 1
      # Kafka refuses records over 1 MB, which an ordinary batch of model calls passes.
      batch: { sizer: bytes, min_size: 1, max_size: 900000, flush_timeout: 100ms }
    retry_on_failure:
      initial_interval: 1s

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [probabilistic_sampler, batch]
      exporters: [otlp_http/backend]
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend]
    # No sampler here: a loop with steps missing looks like something else.
    traces/tripcoil:
      receivers: [otlp]
      processors: [batch/tripcoil]
      exporters: [kafka/tripcoil]
