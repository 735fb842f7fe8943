// The task and tool that the JavaScript examples share. One invoice can never be fetched.
import { z } from 'zod';

export const TASK = 'Find the invoices of customer C-1.';
export const about = { name: 'fetch_invoice', description: 'Fetch one invoice.' };
export const schema = z.object({ id: z.string() });

export async function fetchInvoice({ id }) {
  if (id === 'INV-7') throw new Error(`billing service unavailable (503) for invoice ${id}`);
  return { invoice: id, total: 100 + 17 * Number(id.slice('INV-'.length)), currency: 'EUR' };
}
