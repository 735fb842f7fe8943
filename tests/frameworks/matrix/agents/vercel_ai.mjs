import { createMCPClient } from '@ai-sdk/mcp';
import { openai } from '@ai-sdk/openai';
import { generateText, stepCountIs, streamText, tool } from 'ai';
import { define, TOOLS } from './tools.mjs';

const byName = (tools) => Object.fromEntries(tools.map((each) => [each.name, tool({ ...each, inputSchema: each.schema })]));

export async function run({ ticket, task, mcp, stream }) {
  const tools = mcp ? await (await createMCPClient({ transport: { type: 'http', url: mcp } })).tools() : byName(TOOLS);
  const answer = async (functionId, prompt, own) => {
    const result = await (stream ? streamText : generateText)({
      model: openai.chat('gpt-4o-mini'),
      prompt,
      tools: { ...tools, ...byName(own) },
      stopWhen: stepCountIs(60),
      runtimeContext: { sessionId: ticket },
      telemetry: { functionId, includeRuntimeContext: { sessionId: true } },
    });
    return result.text;
  };
  return answer('billing', task, [define('ask_helper', 'request', (request) => answer('helper', request, []))]);
}
