import { openai } from '@ai-sdk/openai';
import { Mastra } from '@mastra/core';
import { Agent } from '@mastra/core/agent';
import { createTool } from '@mastra/core/tools';
import { Observability } from '@mastra/observability';
import { OtelExporter } from '@mastra/otel-exporter';
import { about, fetchInvoice, schema, TASK } from './billing.mjs';

const tools = { fetch_invoice: createTool({ id: about.name, ...about, inputSchema: schema, execute: fetchInvoice }) };
const model = openai.chat('gpt-4o-mini');
const billing = new Agent({ id: 'billing', name: 'billing', instructions: 'Answer billing questions.', model, tools });

const endpoint = `${process.env.OTEL_EXPORTER_OTLP_ENDPOINT}/v1/traces`;
const exporter = new OtelExporter({ provider: { custom: { endpoint, protocol: 'http/protobuf' } } });
const observability = new Observability({ configs: { otel: { serviceName: 'billing', exporters: [exporter] } } });
export const mastra = new Mastra({ agents: { billing }, observability, logger: false });
const tracingOptions = { metadata: { threadId: 'ticket-42' } };
const result = await mastra.getAgent('billing').generate(TASK, { maxSteps: 50, tracingOptions });
await observability.shutdown();

console.log(result.text);
