// npm install ai @ai-sdk/openai zod && node agent.mjs [SESSION]
import { openai } from '@ai-sdk/openai';
import { generateText, stepCountIs, tool } from 'ai';
import { z } from 'zod';
import { Stopped, tripcoil } from './tripcoil.mjs';

const tools = {
  fetch_invoice: tool({
    description: 'Fetch one invoice.',
    inputSchema: z.object({ id: z.string() }),
    execute: ({ id }) => {
      if (id === 'INV-7') throw new Error(`no ledger holds invoice ${id}`);
      return { invoice: id, total: 100 + 17 * Number(id.slice('INV-'.length)), currency: 'EUR' };
    },
  }),
};
const guard = tripcoil({ session: process.argv[2] ?? 'ticket-42', workflow: 'billing' });

try {
  const task = { model: openai.chat('gpt-4o-mini'), prompt: 'Find the invoices.', tools, stopWhen: stepCountIs(100) };
  const { text } = await generateText(guard(task));
  console.log(text);
} catch (error) {
  if (!(error instanceof Stopped)) throw error;
  console.log(`${error.message}, after ${error.steps.length} steps`);
  process.exitCode = 3;
}
