import { setSession } from '@arizeai/openinference-core';
import { OpenAIAgentsInstrumentation } from '@arizeai/openinference-instrumentation-openai-agents';
import * as agents from '@openai/agents';
import { context } from '@opentelemetry/api';
import { about, fetchInvoice, schema, TASK } from './billing.mjs';
import { provider } from './exporter.mjs';

const tools = [agents.tool({ ...about, parameters: schema, execute: fetchInvoice })];
const agent = new agents.Agent({ name: 'billing', model: 'gpt-4o-mini', tools });

new OpenAIAgentsInstrumentation({ tracerProvider: provider }).manuallyInstrument(agents);
const session = setSession(context.active(), { sessionId: 'ticket-42' });
const result = await context.with(session, () => agents.run(agent, TASK, { maxTurns: 50 }));
await provider.shutdown();

console.log(result.finalOutput);
