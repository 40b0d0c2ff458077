// The AI SDK ships no session store; its documentation saves the messages when a turn ends.

import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { createOpenAICompatible } from '@ai-sdk/openai-compatible';
import { ToolLoopAgent, isStepCount, tool } from 'ai';
import { z } from 'zod';

const flags = ['url', 'workload', 'store', 'dir', 'model', 'sessions', 'concurrency', 'turns', 'first-turn'];
const args = parseArgs({ options: Object.fromEntries(flags.map((flag) => [flag, { type: 'string' }])) }).values;
const [sessions, concurrency, turns, firstTurn] = flags.slice(5).map((flag) => Number(args[flag]));

const agent = new ToolLoopAgent({
  model: createOpenAICompatible({ name: 'bench', baseURL: args.url, includeUsage: true })(args.model),
  tools: {
    lookup: tool({
      description: 'Look up a key.',
      inputSchema: z.object({ key: z.string() }),
      /** @param {{ key: string }} input */
      execute: async ({ key }) => ''.padEnd(1024, `${key};`),
    }),
  },
  stopWhen: isStepCount(100),
  maxRetries: 0,
  telemetry: { isEnabled: false },
});

const db = args.store === 'sqlite' ? new (await import('node:sqlite')).DatabaseSync(`${args.dir}/sessions.db`) : null;
db?.exec(readFileSync(new URL('../schema.sql', import.meta.url), 'utf8'));
const select = db?.prepare('SELECT data FROM log WHERE session = ? ORDER BY rowid');
const insert = db?.prepare('INSERT INTO log VALUES (?, ?)');

let textBytes = 0;

/** @param {number} first */
async function worker(first) {
  for (let session = first; session < sessions; session += concurrency) {
    const history = select?.all(`${session}`).flatMap((row) => JSON.parse(String(row.data))) ?? [];
    for (let turn = firstTurn; turn < firstTurn + turns; turn++) {
      const prompt = { role: 'user', content: `session ${session} turn ${turn}` };
      const result = await agent.stream({ messages: [...history, prompt] });
      for await (const text of result.textStream) textBytes += text.length;
      const added = [prompt, ...(await result.responseMessages)];
      history.push(...added);
      insert?.run(`${session}`, JSON.stringify(added));
    }
  }
}

await Promise.all(Array.from({ length: concurrency }, (_, first) => worker(first)));
db?.close();
console.log(JSON.stringify({ text_bytes: textBytes }));
