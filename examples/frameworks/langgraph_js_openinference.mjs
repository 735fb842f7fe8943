import { LangChainInstrumentation } from '@arizeai/openinference-instrumentation-langchain';
import * as callbacks from '@langchain/core/callbacks/manager';
import { awaitAllCallbacks } from '@langchain/core/callbacks/promises';
import { createAgent, tool } from 'langchain';
import { about, fetchInvoice, schema, TASK } from './billing.mjs';
import { provider } from './exporter.mjs';

const agent = createAgent({ name: 'billing', model: 'openai:gpt-4o-mini', tools: [tool(fetchInvoice, { ...about, schema })] });

new LangChainInstrumentation({ tracerProvider: provider }).manuallyInstrument(callbacks);
const result = await agent.invoke({ messages: TASK }, { configurable: { thread_id: 'ticket-42' } });
await awaitAllCallbacks();
await provider.shutdown();

console.log(result.messages.at(-1).text);
