import { h, toast } from "../dom.js";
import { badge, heading } from "../parts/widgets.js";
import { server } from "../place.js";

function snippet(...lines) {
  const text = lines.filter((line) => line !== false).join("\n");
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  return h(
    "div.snippet",
    h("pre", { tabindex: 0 }, text),
    navigator.clipboard && h("button", { onclick: copy }, "Copy"),
  );
}

const step = (title, text, code) => h("section.card.how", h("h2", title), h("p.dim", text), code);

/** A listener on every interface is reached under the name by which this page was. */
const reachable = (url) => url.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${location.hostname}:`);

function show() {
  const { setup, empty, agents_need_token: guarded } = server.status;
  const control = (location.origin + location.pathname).replace(/\/$/, "");
  const endpoint = setup.otlp_http ?? setup.otlp_grpc;
  return [
    heading(
      "Connect an agent",
      "tripcoil reads the OpenTelemetry traces that your agent already exports.",
      empty ? badge("wait", "Waiting for the first span") : badge("good", "Spans have arrived"),
    ),
    step(
      "1. Send it traces",
      "That is enough to see loops and spend here. The last line makes the exporter send every half second, not every five.",
      snippet(
        `export OTEL_EXPORTER_OTLP_ENDPOINT=${endpoint ? reachable(endpoint) : "http://YOUR-COLLECTOR:4318"}`,
        `export OTEL_EXPORTER_OTLP_PROTOCOL=${endpoint && !setup.otlp_http ? "grpc" : "http/protobuf"}`,
        guarded && 'export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$TRIPCOIL_AGENT_TOKEN"',
        "export OTEL_BSP_SCHEDULE_DELAY=500",
      ),
    ),
    step(
      "2. Let it stop the agent",
      "Commands act only on agents that follow them. In Python, a Guard refuses a call before it runs.",
      snippet(
        "import tripcoil\n",
        `guard = tripcoil.Guard("${control}")\n`,
        "@guard.tool()\ndef fetch_invoice(id: str) -> dict: ...\n",
        'with guard.session("ticket-42", workflow="support"):\n    fetch_invoice("INV-7")  # raises tripcoil.Tripped once it is halted',
      ),
    ),
    step(
      "In any other language",
      "Ask before each call, and go on only if the action is allow, nudge or degrade.",
      snippet(
        `curl ${control}/v1/check \\`,
        guarded && '  -H "Authorization: Bearer $TRIPCOIL_AGENT_TOKEN" \\',
        `  -d '{"session": "ticket-42", "tool": "fetch_invoice", "arguments": {"id": "INV-7"}}'`,
      ),
    ),
    step(
      "No agent at hand?",
      "This starts another server, with scripted agents that get stuck.",
      snippet("tripcoil demo --console"),
    ),
  ];
}

export default { title: "Connect", load: async () => ({}), show };
