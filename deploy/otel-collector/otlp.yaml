# Sends every span and log record to tripcoil over OTLP, and a sample to the backend that you already have.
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
  # Also keeps an outage of tripcoil from failing the agent's export, and with it the other pipeline.
  batch/tripcoil:
    timeout: 100ms

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
  otlp_http/tripcoil:
    endpoint: ${env:TRIPCOIL_ENDPOINT}
    headers:
      Authorization: Bearer ${env:TRIPCOIL_AGENT_TOKEN:-}
    sending_queue:
      num_consumers: 1 # one request at a time keeps steps in order
      batch: { sizer: bytes, min_size: 1, max_size: 16000000, flush_timeout: 100ms }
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
      exporters: [otlp_http/tripcoil]
    logs/tripcoil:
      receivers: [otlp]
      processors: [batch/tripcoil]
      exporters: [otlp_http/tripcoil]
