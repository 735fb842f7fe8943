import { openai } from '@ai-sdk/openai';
import { OpenTelemetry } from '@ai-sdk/otel';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { detectResources, envDetector } from '@opentelemetry/resources';
import { BatchSpanProcessor, NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { generateText, registerTelemetry, stepCountIs, tool } from 'ai';
import { z } from 'zod';

const tools = {
  search_invoices: tool({
    description: "List a customer's invoices.",
    inputSchema: z.object({ customer: z.string(), limit: z.number() }),
    execute: ({ customer, limit }) => ({ customer, invoices: Array.from({ length: limit }, (_, n) => `INV-${n + 1}`) }),
  }),
  fetch_invoice: tool({
    description: 'Fetch one invoice.',
    inputSchema: z.object({ id: z.string() }),
    execute: ({ id }) => {
      if (id === 'INV-7') throw new Error(`billing service unavailable (503) for invoice ${id}`);
      return { invoice: id, total: 100 + 17 * Number(id.slice('INV-'.length)), currency: 'EUR' };
    },
  }),
};
const task = {
  model: openai.chat('gpt-4o-mini'),
  prompt: 'Find the invoices of customer C-1.',
  tools,
  stopWhen: stepCountIs(50),
};

const provider = new NodeTracerProvider({
  resource: detectResources({ detectors: [envDetector] }), // reads OTEL_SERVICE_NAME
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter(), { scheduledDelayMillis: 500 })],
});
provider.register();
registerTelemetry(new OpenTelemetry({ runtimeContext: true }));

const { text } = await generateText({
  ...task,
  runtimeContext: { sessionId: 'ticket-42' },
  telemetry: { functionId: 'billing', includeRuntimeContext: { sessionId: true } },
});
await provider.shutdown();

console.log(text);
