import { openai } from '@ai-sdk/openai';
import { Agent } from '@mastra/core/agent';
import { createTool } from '@mastra/core/tools';
import { MCPClient } from '@mastra/mcp';
import { TOOLS } from './tools.mjs';

const plain = Object.fromEntries(TOOLS.map((each) => [each.name, createTool({ ...each, id: each.name, inputSchema: each.schema })]));

export async function run({ ticket, task, mcp, stream }, { mastra }) {
  const tools = mcp ? await new MCPClient({ id: ticket, servers: { billing: { url: new URL(mcp) } } }).listTools() : plain;
  const common = { instructions: 'Answer.', model: openai.chat('gpt-4o-mini'), tools, mastra, defaultOptions: { maxSteps: 60 } };
  const helper = new Agent({ ...common, id: 'helper', name: 'helper', description: 'A clerk.' });
  const agent = new Agent({ ...common, id: 'billing', name: 'billing', agents: { ask_helper: helper } });
  const result = await agent[stream ? 'stream' : 'generate'](task, { tracingOptions: { metadata: { threadId: ticket } } });
  return result.text;
}
