# Kafka, the three roles, Prometheus and Grafana on one machine. docs/deployment.md says how to start it.
name: tripcoil

x-role: &role
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  environment: &environment
    TRIPCOIL_AGENT_TOKEN: ${TRIPCOIL_AGENT_TOKEN:?run ./make-secrets first}
    TRIPCOIL_OPERATOR_TOKEN: ${TRIPCOIL_OPERATOR_TOKEN:?run ./make-secrets first}
    TRIPCOIL_WEBHOOK_URL: ${TRIPCOIL_WEBHOOK_URL:-}
    TRIPCOIL_WEBHOOK_SECRET: ${TRIPCOIL_WEBHOOK_SECRET:-}
    TRIPCOIL_DECISION_SPANS: ${TRIPCOIL_DECISION_SPANS:-}
    TRIPCOIL_TRACE_URL: ${TRIPCOIL_TRACE_URL:-}
    TRIPCOIL_CONSOLE_URL: http://127.0.0.1:4319
  # The folder, since an editor that replaces the file would break the mount of a single file.
  volumes: ["./policy:/etc/tripcoil:ro"]
  depends_on:
    kafka: {condition: service_healthy}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  collector:
    <<: *role
    command: [--role=collector, "--kafka=kafka:9092", --policy=/etc/tripcoil/policy.yaml]
    # The last is its own control port, for `tripcoil doctor`.
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318", "127.0.0.1:4320:4319"]

  processor:
    <<: *role
    command: [--role=processor, "--kafka=kafka:9092", --policy=/etc/tripcoil/policy.yaml]
    deploy: {replicas: 2}
    # For incidents that wait for the webhook, and for its working files, which would take memory in /tmp.
    volumes: ["./policy:/etc/tripcoil:ro", "processor:/data"]
    environment: {<<: *environment, SQLITE_TMPDIR: /data}

  control:
    <<: *role
    command: [--role=control, "--kafka=kafka:9092", --policy=/etc/tripcoil/policy.yaml]
    ports: ["127.0.0.1:4319:4319"]
    volumes: ["./policy:/etc/tripcoil:ro", "control:/data"]

  # It has no password, so it has no port outside this network.
  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      interval: 15s
      timeout: 15s
      start_period: 60s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../../grafana/alerts/tripcoil.rules.yaml:/etc/prometheus/tripcoil.rules.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?run ./make-secrets first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tripcoil/tripcoil-fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../../grafana/dashboards:/etc/grafana/dashboards/tripcoil:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  control:
  kafka:
  processor:
  prometheus:
  grafana:
