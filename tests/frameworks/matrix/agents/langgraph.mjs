import { awaitAllCallbacks } from '@langchain/core/callbacks/promises';
import { MCPAdapter } from '@langchain/mcp-adapters';
import { createAgent, tool } from 'langchain';
import { define, TOOLS } from './tools.mjs';

const asTool = ({ execute, ...about }) => tool(execute, about);
export const settle = awaitAllCallbacks;

export async function run({ ticket, task, mcp, stream }) {
  const tools = mcp ? await new MCPAdapter({ servers: { billing: { url: mcp } } }).listTools() : TOOLS.map(asTool);
  const build = (name, own = []) => createAgent({ name, model: 'openai:gpt-4o-mini', tools: [...tools, ...own] });
  const config = { configurable: { thread_id: ticket }, recursionLimit: 500 };
  const ask = async (request) => (await build('helper').invoke({ messages: request })).messages.at(-1).text;
  const agent = build('billing', [asTool(define('ask_helper', 'request', ask))]);
  if (!stream) return (await agent.invoke({ messages: task }, config)).messages.at(-1).text;
  let state;
  for await (const [mode, part] of await agent.stream({ messages: task }, { ...config, streamMode: ['messages', 'values'] })) {
    if (mode === 'values') state = part;
  }
  return state.messages.at(-1).text;
}
