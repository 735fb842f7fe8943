from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.generate.panels import bars, board, lines, number, ranking, states
from grafana.generate.queries import BAR, RANGE, events, quantile, rate, series


def dashboard() -> Dashboard:
    def delays(histogram: str) -> dict[str, str]:
        return {"p99": quantile(0.99, histogram), "median": quantile(0.5, histogram)}

    def each_process(metric: str) -> dict[str, str]:
        return {"{{instance}}": f"sum by (instance) ({series(metric)})"}

    blinding = series("trace_problems", 'blinding="true"')
    rows = {
        "Is tripcoil working?": [
            number(
                "Processes not ready",
                "Running, but unable to reach Kafka or the disk, or still catching up.",
                f"sum(1 - {series('ready')})",
                alarm=1,
                empty="None running",
            ),
            number(
                "Span to command, p99",
                "From the collector's receipt to delivery. The exporter's own batching comes before this.",
                quantile(0.99, "span_to_command_seconds", over=RANGE) + " >= 0",
                "s",
                alarm=1,
                empty="No commands",
            ),
            number("Requests refused", "OTLP requests turned away.", events("otlp_refusals_total"), alarm=0.5),
            number(
                "Records set aside",
                "Could not be read or judged. The log has the cause.",
                events("records_set_aside_total"),
                alarm=0.5,
            ),
            number(
                "Bad policy files",
                "Processes that keep an older policy because the file on disk is refused.",
                f"sum(1 - {series('policy_file_ok')})",
                alarm=1,
            ),
            number(
                "Webhooks lost",
                "Incidents that were given up on, or dropped from a full queue.",
                events("deliveries_total", 'to="webhook"', 'result=~"failed|dropped"'),
                alarm=0.5,
            ),
        ],
        "Coming in": [
            lines(
                "Received and judged",
                "Only model and tool calls become steps. Records with no steps: run `tripcoil doctor`.",
                {"{{signal}} received": rate("otlp_records_total", by="signal"), "steps judged": rate("steps_total")},
                "recps",
            ),
            lines("Bytes received", "Decompressed.", {"{{instance}}": rate("otlp_bytes_total", by="instance")}, "Bps"),
            bars(
                "Refusals",
                "Exporters retry when the server is overloaded or unavailable. Other refusals lose spans.",
                {
                    "{{reason}}": events("otlp_refusals_total", by="reason", over=BAR),
                    "rejected records": events("otlp_rejected_records_total", over=BAR),
                },
            ),
        ],
        "Blind spots": [
            lines(
                "Services with blind spots",
                "By what their traces lack. `tripcoil doctor` and the console's Connect page give the fix.",
                {"{{problem}}": f"count by (problem) (max by (service_name, problem) ({blinding}))"},
                "short",
            ).span(24),
        ],
        "Keeping up": [
            lines("Span to verdict", "For every batch, receipt to judgement.", delays("span_to_verdict_seconds"), "s"),
            lines(
                "Backlog",
                "Kafka records that wait for each processor. If it grows, add processors. Always 0 when embedded.",
                each_process("backlog_records"),
                "short",
            ),
            lines(
                "CPU",
                "A process uses one core at most. Near 100%, add another of its role.",
                {"{{instance}}": rate("process_cpu_seconds_total", by="instance")},
                "percentunit",
            ),
        ],
        "State": [
            lines(
                "Keys held",
                "They leave after `retention.idle_sessions`.",
                {"{{stage}}": f"sum by (stage) ({series('state_keys')})"},
                "short",
            ),
            lines("State size", "A Kafka processor's states, or the database.", each_process("state_bytes"), "bytes"),
            lines("Memory", "Resident.", each_process("process_resident_memory_bytes"), "bytes"),
        ],
        "Processes and policy": [
            states(
                "Readiness",
                "A gap is a process that was not running.",
                "{{role}} {{instance}}",
                f"{series('ready')} * on (job, instance) group_left (role) {series('info')}",
                [("not ready", "red"), ("ready", "green")],
                width=12,
            ),
            ranking(
                "Policy in force",
                "More than one row means that processes disagree.",
                {"Processes": (f"count by (version, mode, digest) ({series('policy_info')})", "short")},
            ),
            bars(
                "Policy reloads",
                "A failed reload keeps the old policy.",
                {"{{result}}": events("policy_reloads_total", by="result", over=BAR)},
                width=12,
            ),
            bars(
                "Webhooks",
                "A failed post is tried again for about 20 minutes.",
                {"{{result}}": events("deliveries_total", 'to="webhook"', by="result", over=BAR)},
                width=12,
            ),
        ],
    }
    return board("pipeline", "Pipeline health", "Whether tripcoil itself keeps up.", rows, hours=3)
