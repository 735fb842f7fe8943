// The tools of stories.py.
import { z } from 'zod';

const POLLS = 7;
const polls = {};

export const define = (name, parameter, execute) => ({
  name,
  description: name.replace('_', ' '),
  schema: z.object({ [parameter]: z.string() }),
  execute: async (given) => execute(given[parameter]),
});

export const TOOLS = [
  define('fetch_invoice', 'id', (id) => {
    if (id === 'INV-404') throw new Error(`the ledger has no page for invoice ${id}`);
    return { invoice: id, total: 100 + 17 * Number(id.slice('INV-'.length)), currency: 'EUR' };
  }),
  define('search_docs', 'query', () =>
    '1. Billing overview: invoices are sent monthly.\n2. Payment methods: we accept cards and bank transfers.'),
  define('archive_invoice', 'id', () => 'ok'),
  define('export_status', 'job', (job) => {
    const done = (polls[job] = Math.min((polls[job] ?? 0) + 1, POLLS));
    return { state: done === POLLS ? 'finished' : 'running', percent: Math.floor((100 * done) / POLLS) };
  }),
];
