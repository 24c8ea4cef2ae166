import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { test } from 'node:test';

import { chromium } from 'playwright-core';

import { note } from './common.js';

const PAGE = '<script type="importmap">{ "imports": { "nostr-sansio": "/index.js" } }</script>';

test('two meshes on one page exchange an event', async (t) => {
  const server = createServer(async ({ url = '/' }, response) => {
    if (url === '/') return response.setHeader('content-type', 'text/html').end(PAGE);
    const file = `node_modules/nostr-sansio/dist${new URL(url, 'file:///').pathname}`;
    const body = await readFile(file).catch(() => void (response.statusCode = 404));
    response.setHeader('content-type', url.endsWith('.wasm') ? 'application/wasm' : 'text/javascript').end(body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close());
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`, { timeout: 120_000 });

  const event = note('across the page');
  const delivered = await page.evaluate(async (event) => {
    const { Mesh, init } = await import('nostr-sansio');
    await init();
    const meshes = [new Mesh(), new Mesh()];
    const queue: [number, import('nostr-sansio').Input][] = [
      [0, { type: 'link_up', link: 1, peer: 1 }],
      [1, { type: 'link_up', link: 1, peer: 0 }],
      [0, { type: 'publish', request: 1, event }],
    ];
    const delivered = [];
    for (const [side, input] of queue) {
      for (const action of meshes[side].handleInput(input)) {
        if (action.type === 'send') queue.push([1 - side, { type: 'record', link: 1, record: action.record }]);
        if (action.type === 'deliver') delivered.push({ side, event: action.event });
      }
    }
    return delivered;
  }, event);
  assert.deepEqual(delivered, [{ side: 1, event }]);
});
