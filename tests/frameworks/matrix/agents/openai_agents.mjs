import { setSession } from '@arizeai/openinference-core';
import * as agents from '@openai/agents';
import { context } from '@opentelemetry/api';
import { TOOLS } from './tools.mjs';

async function answer({ task, mcp, stream }) {
  const mcpServers = mcp ? [new agents.MCPServerStreamableHttp({ url: mcp, cacheToolsList: true })] : [];
  await mcpServers[0]?.connect();
  const tools = mcp ? [] : TOOLS.map((each) => agents.tool({ ...each, parameters: each.schema }));
  const helper = new agents.Agent({ name: 'helper', model: 'gpt-4o-mini', tools, mcpServers });
  const ask = helper.asTool({ toolName: 'ask_helper', toolDescription: 'Ask the helper.', runOptions: { maxTurns: 60 } });
  const result = await agents.run(helper.clone({ name: 'billing', tools: [...tools, ask] }), task, { maxTurns: 60, stream });
  if (stream) for await (const _ of result);
  return result.finalOutput;
}

export const run = (run) => context.with(setSession(context.active(), { sessionId: run.ticket }), () => answer(run));
