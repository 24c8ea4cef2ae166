// compare.js [RUNS [NOTES [CLIENT...]]]: each client reads all the notes in a browser of its own. It needs Linux.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

import { chromium } from 'playwright-core';
import { build, preview } from 'vite';

import { startRelays } from './relays.js';

const ALL = ['ours', 'ours, in memory', 'nostr-tools', 'nostr-tools, nostr-wasm', 'NDK'];
const [runs = 3, count = 20_000] = process.argv.slice(2, 4).map(Number);
const names = process.argv.length > 4 ? process.argv.slice(4) : ALL;
const root = fileURLToPath(new URL('.', import.meta.url));
await build({ root, logLevel: 'error' });
const site = (await preview({ root, preview: { host: '127.0.0.1', port: 0 } })).resolvedUrls.local[0];
const relays = await startRelays(count);

const results = Object.fromEntries(names.map((name) => [name, []]));
for (let run = 0; run < runs; run++) for (const name of names) results[name].push(await measure(name));
const median = (all, key) => all.map((figures) => figures[key]).toSorted((a, b) => a - b)[all.length >> 1];
const medians = (all) => Object.fromEntries(Object.keys(all[0]).map((key) => [key, Math.round(median(all, key))]));
console.table(Object.fromEntries(names.map((name) => [name, medians(results[name])])));
process.exit(0);

async function measure(name) {
  const profile = mkdtempSync(join(tmpdir(), 'nostr-sansio-'));
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  const context = await chromium.launchPersistentContext(profile, { executablePath, args: ['--disable-gpu'] });
  const [page, devtools] = [context.pages()[0], await context.browser().newBrowserCDPSession()];
  const processes = async () => (await devtools.send('SystemInfo.getProcessInfo')).processInfo;
  const cpu = async () => (await processes()).reduce((sum, { cpuTime }) => sum + cpuTime * 1e3, 0);
  const read = (filter, events) => page.evaluate((all) => window.measure(...all), [name, relays, filter, events]);
  await page.goto(site);
  await sleep(1_000);

  const before = await cpu();
  const last = await read({ kinds: [1] }, count);
  // Copies are still on their way, and commits are part of the work.
  while (!(await page.evaluate(() => window.isStored?.() ?? true))) await sleep(100);
  let after = await cpu();
  for (let earlier = 0; after - earlier > 50; after = await cpu()) [earlier] = [after, await sleep(500)];
  const renderers = (await processes()).filter(({ type }) => type === 'renderer');
  const peak = ({ id }) => /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${id}/status`, 'utf8'))[1] / 1_024;
  const memory = Math.max(...renderers.map(peak));
  const longestTask = await page.evaluate(() => window.longestTask);

  await page.reload();
  const firstScreen = await read({ kinds: [1], limit: 20 }, 20);
  await context.close();
  rmSync(profile, { recursive: true });
  return {
    'CPU, ms': after - before,
    'last event, ms': last,
    'peak memory, MiB': memory,
    'longest task over 50 ms': longestTask,
    'first screen, ms': firstScreen,
  };
}
