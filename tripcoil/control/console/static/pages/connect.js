import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, plural } from "../format.js";
import { server } from "../location.js";
import { badge, heading, note, panel, snippet } from "../parts/widgets.js";

const step = (title, text, example) => h("section.card.stack.how", h("h2", title), h("p.dim", text), example);

/** A listener on every interface is reached under the name by which this page was. */
const reachable = (url) => url.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${location.hostname}:`);

const item = (tone, state, title, ...text) => h("div.item", badge(tone, state), " ", h("b", title), text);

function traces({ service, recognised, records, model_calls, tool_calls, findings }) {
  const calls = `${plural(model_calls, "model call")} and ${plural(tool_calls, "tool call")}`;
  const ifFound = findings.length ? ["warn", "Incomplete"] : ["good", "Complete"];
  return item(
    ...(recognised.length ? ifFound : ["bad", "No agent found"]),
    `Traces of ${service}`,
    note(`${plural(records, "span")} examined, with ${calls}`, recognised.length && ` (${recognised.join(", ")})`),
    findings.map(({ problem, blinds, fix }) => h("div", problem, note("Affects: ", blinds), note("Fix: ", fix))),
  );
}

function arrivals({ services, sources, checked }) {
  const steps = (name, title, none) =>
    sources[name]
      ? item("good", "Arrived", title, note("The last step came ", ago(sources[name])))
      : item("quiet", "None", title, note(none));
  const unreported = checked ? "Calls are checked, but none is reported: loops and spend cannot be seen." : "";
  return panel(
    "What has arrived",
    null,
    steps("guard", "Steps from a Guard", "A connected Guard sends its own steps, with or without tracing."),
    services.length ? services.map(traces) : steps("traces", "Traces", "No span has come since the server started."),
    (checked || sources.report) && steps("report", "Reports from a hook or over HTTP", unreported),
  );
}

function show(arrived) {
  const { setup, empty, agents_need_token: guarded } = server.status;
  const control = (location.origin + location.pathname).replace(/\/$/, "");
  const endpoint = setup.otlp_http ?? setup.otlp_grpc;
  const curl = (path, more) => [
    `curl ${control}/v1/${path} \\`,
    guarded && '  -H "Authorization: Bearer $TRIPCOIL_AGENT_TOKEN" \\',
    `  -d '{"session": "ticket-43", "tool": "fetch_invoice", "arguments": {"id": "INV-7"}${more}}'`,
  ];
  const waiting = arrived.services.length ? ["warn", "Spans have come, but no session"] : ["wait", "No session yet"];
  return [
    heading(
      "Connect an agent",
      "Use a Guard, traces, or both. A call that arrives both ways counts once.",
      badge(...(empty ? waiting : ["good", "Sessions have arrived"])),
    ),
    arrivals(arrived),
    step(
      "Send it traces",
      "If your framework is instrumented for OpenTelemetry, this is enough to see loops and spend. The last line makes the exporter send every half second, not every five.",
      snippet(
        `export OTEL_EXPORTER_OTLP_ENDPOINT=${endpoint ? reachable(endpoint) : "http://YOUR-COLLECTOR:4318"}`,
        `export OTEL_EXPORTER_OTLP_PROTOCOL=${endpoint && !setup.otlp_http ? "grpc" : "http/protobuf"}`,
        guarded && 'export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$TRIPCOIL_AGENT_TOKEN"',
        "export OTEL_BSP_SCHEDULE_DELAY=500",
      ),
    ),
    step(
      "Let it stop the agent",
      `In Python, a Guard reports each call and refuses one that is halted. It needs no tracing.${guarded ? " It reads its token from TRIPCOIL_AGENT_TOKEN." : ""}`,
      snippet(
        "import tripcoil\n",
        `guard = tripcoil.Guard("${control}")\n`,
        '@guard.tool()\ndef fetch_invoice(id: str) -> dict:\n    return {"id": id, "status": "paid"}\n',
        'with guard.session("ticket-42", workflow="support"):\n    fetch_invoice("INV-7")  # raises tripcoil.Tripped once it is halted',
      ),
    ),
    step(
      "In any other language",
      "Ask before each call, and go on only if the action is allow, nudge or degrade. Then report what came of it.",
      snippet(...curl("check", ""), ...curl("report", ', "result": "paid"')),
    ),
    step(
      "No agent at hand?",
      "This starts another server, with scripted agents that get stuck.",
      snippet("tripcoil demo --console"),
    ),
  ];
}

async function load() {
  const [services, arrived] = await Promise.all([get("doctor"), get("arrivals")]);
  return { services, ...arrived };
}

export default { title: "Connect", load, show };
