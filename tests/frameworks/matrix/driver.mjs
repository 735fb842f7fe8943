// Runs an example, and then many stories at once under its instrumentation. See driver.py.
import { writeFileSync } from 'node:fs';
import { basename } from 'node:path';

const plan = JSON.parse(process.argv[2]);
const example = await import(`./${basename(plan.example)}`);
const agent = await import(`./agents/${plan.agent}.mjs`);
const endingOf = async (run) => [run.ticket, await agent.run(run, example).catch((error) => String(error.stack))];
writeFileSync(plan.endings, JSON.stringify(Object.fromEntries(await Promise.all(plan.runs.map(endingOf)))));
await agent.settle?.();
await globalThis.shutdown();
process.exit();
