// Guards one turn of a Vercel AI SDK agent over HTTP. It needs no exporter. See docs/protocol.md.
const HALTS = ['block', 'pause', 'stop'];

const patternOf = (glob) =>
  new RegExp(`^${glob.replace(/[.+^${}()|\\]/g, '\\$&').replaceAll('[!', '[^').replaceAll('*', '.*').replaceAll('?', '.')}$`);

export class Stopped extends Error {
  constructor(command) {
    super(`stopped (${command.rule}): ${command.reason}`);
    this.command = command;
  }
}

export function tripcoil({ session, workflow, url = process.env.TRIPCOIL_URL ?? 'http://127.0.0.1:4319' }) {
  const token = process.env.TRIPCOIL_AGENT_TOKEN;
  let writes = {};

  // Null if the server does not answer.
  async function post(path, fields) {
    try {
      const response = await fetch(url + path, {
        method: 'POST',
        headers: { 'content-type': 'application/json', ...(token && { authorization: `Bearer ${token}` }) },
        body: JSON.stringify({ session, workflow, run: process.env.TRIPCOIL_RUN, ...fields }),
        signal: AbortSignal.timeout(2000),
      });
      if (!response.ok) throw new Error(await response.text());
      const answer = await response.json();
      writes = answer.writes;
      return answer;
    } catch (error) {
      console.error(`tripcoil: ${error.message}`);
      return null;
    }
  }

  // By the policy as last heard: the tool's own entry, else the longest glob that matches.
  function isWrite(name) {
    const globs = Object.keys(writes).filter((glob) => patternOf(glob).test(name));
    return writes[Object.hasOwn(writes, name) ? name : globs.sort((a, b) => b.length - a.length)[0]];
  }

  function guarded(name, tool) {
    async function execute(input, options) {
      const call = { tool: name, arguments: input, call_id: options.toolCallId };
      const answer = await post('/v1/check', { ...call, obey: true });
      if (HALTS.includes(answer?.action)) throw new Error(answer.message);
      if (!answer && isWrite(name)) throw new Error('[tripcoil] That action cannot be authorised just now.');
      const began = Date.now();
      const report = (outcome) =>
        post('/v1/report', { ...call, ...outcome, claim: answer?.claim, probe: answer?.probe, seconds: (Date.now() - began) / 1000 });
      try {
        const result = await tool.execute(input, { ...options, idempotencyKey: answer?.idempotency_key });
        await report({ result });
        return result;
      } catch (error) {
        await report({ error: String(error) });
        throw error;
      }
    }
    return { ...tool, execute };
  }

  // Takes the options of generateText, and returns them guarded. It sets prepareStep and onStepFinish.
  return (options) => ({
    ...options,
    tools: Object.fromEntries(Object.entries(options.tools).map(([name, tool]) => [name, guarded(name, tool)])),
    async prepareStep({ stepNumber, messages, steps }) {
      if (stepNumber === 0) await post('/v1/report', { prompt: String(options.prompt ?? '') });
      const answer = await post('/v1/check', { obey: true });
      if (HALTS.includes(answer?.action)) throw Object.assign(new Stopped(answer.command), { steps });
      if (answer?.message) return { messages: [...messages, { role: 'user', content: answer.message }] };
    },
    async onStepFinish({ usage, response, toolCalls }) {
      const used = { model: response.modelId, input_tokens: usage.inputTokens, output_tokens: usage.outputTokens };
      const { cacheReadTokens, cacheWriteTokens } = usage.inputTokenDetails ?? {};
      Object.assign(used, { cacheReadTokens, cacheWriteTokens, response_id: response.id });
      await post('/v1/report', { usage: used, done: toolCalls.length === 0 });
    },
  });
}
