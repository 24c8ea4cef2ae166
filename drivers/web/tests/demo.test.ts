// The demo page, on a phone's width and by keyboard.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';

import { browser, freePort, gateway } from './rig.js';

test('it opens and posts offline, says how things stand, and keeps text as text', async (t) => {
  const [relay, port] = [await freePort(), await freePort()];
  const server = spawn('node', [`${process.env.DEMO}/serve.js`, `ws://127.0.0.1:${relay}`, `${port}`]);
  t.after(() => server.kill());
  assert.match(String(await once(server.stderr, 'data')), /^open /);
  const page = await (await browser(t)).newPage();
  await page.setViewportSize({ width: 320, height: 640 });
  await page.goto(`http://127.0.0.1:${port}/`);
  await page.evaluate(() => navigator.serviceWorker.ready.then(() => {}));
  server.kill();
  await once(server, 'exit');

  await page.reload();
  await page.getByText(`ws://127.0.0.1:${relay} is out of reach`).waitFor();
  const text = `<img src=x onerror="document.title='run'">${'w'.repeat(200)}`;
  await page.keyboard.insertText(text);
  await page.keyboard.press('Control+Enter');
  await page.getByText('Saved on this device').waitFor();
  assert.equal(await page.locator('.text').textContent(), text);
  assert.deepEqual(await page.evaluate(() => [document.title, document.documentElement.scrollWidth]), ['Notes', 320]);

  await gateway(t, relay);
  await page.evaluate(() => dispatchEvent(new Event('online')));
  await page.getByText(`Accepted by ws://127.0.0.1:${relay}`).waitFor();
  await page.getByText('No note is missing').waitFor();
});
