// The package in real Chromium, as Vite builds it with no plugin.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';

import * as sansio from 'nostr-sansio';
import type { BrowserContext, Page } from 'playwright-core';
import { build, createServer, preview } from 'vite';

import { Person, browser, example, folder, freePort, gateway } from './rig.js';

declare const window: {
  sansio: typeof sansio;
  node: sansio.Node;
  feed: sansio.Subscription;
  shown: string[];
};

await build({ root: 'app', logLevel: 'error' });
const server = await preview({ root: 'app', preview: { host: '127.0.0.1', port: await freePort() } });
after(() => server.close());
const site = server.resolvedUrls!.local[0];
const alice = new Person();

/** Starts a node, whose notes gather in `window.shown`. */
async function start(page: Page, options: sansio.NodeOptions): Promise<Page> {
  await page.goto(site);
  await page.evaluate(async (options) => {
    window.node = await window.sansio.Node.start(options);
    [window.feed, window.shown] = [window.node.subscribe([{ kinds: [1] }]), []];
    void (async () => {
      const texts = new Map<string, string>();
      for await (const update of window.feed) {
        if (update.type === 'event')
          window.shown.push(texts.set(update.event.id, update.event.content).get(update.event.id)!);
        if (update.type === 'removed') window.shown.splice(window.shown.indexOf(texts.get(update.id)!), 1);
      }
    })();
  }, options);
  return page;
}

const open = async (context: BrowserContext, options: sansio.NodeOptions) => start(await context.newPage(), options);
const publish = (page: Page, event: sansio.NostrEvent) => page.evaluate((event) => window.node.publish(event), event);

async function shows(page: Page, texts: string[]): Promise<void> {
  await page.waitForFunction((count) => window.shown.length >= count, texts.length, { polling: 20 });
  assert.deepEqual((await page.evaluate(() => window.shown)).toSorted(), texts.toSorted());
}

async function atRelay(url: string): Promise<string[]> {
  const node = await sansio.Node.start({ relays: [url] });
  const { events } = await node.query([{ kinds: [1] }]);
  await node.shutdown();
  return events.map((event) => event.content).toSorted();
}

test('a post that is written offline survives a reload and a restart, and arrives', async (t) => {
  const [port, profile, post] = [await freePort(), folder(), alice.event('offline')];
  const options = { relays: [`ws://127.0.0.1:${port}`], database: 'app' };
  const first = await browser(t, profile);
  let page = await open(first, options);
  const { reach, isQueued } = await publish(page, post);
  assert.deepEqual([reach, isQueued], ['here', true]);
  await shows(await start(page, options), ['offline']);
  await first.close();

  page = await open(await browser(t, profile), options);
  await shows(page, ['offline']);
  assert.match((await page.evaluate(() => window.feed.status()))!.missing[0], /^ws:\/\/127\.0\.0\.1/);
  const sent = page.evaluate((id) => window.node.sent(id), post.id);
  const url = await gateway(t, port);
  await page.evaluate(() => dispatchEvent(new Event('online')));
  assert.equal((await sent)?.relays[0].isAccepted, true);
  assert.deepEqual(await atRelay(url), ['offline']);
  await start(page, options);
  assert.deepEqual(await page.evaluate(() => window.node.unsent()), []);
});

test('two browsers exchange events through a mesh, with no relay', async (t) => {
  const contact = await example(t, 'node', ['--listen', '0', '--key', `${folder()}/key`], 'join with ');
  const pages = [
    await open(await browser(t), { join: [contact] }),
    await open(await browser(t), { join: [contact.replace('@', '@ws://')] }),
  ];
  const texts = ['short', 'long'.repeat(50_000)];
  for (const [side, page] of pages.entries()) await publish(page, alice.event(texts[side]));
  for (const page of pages) {
    await shows(page, texts);
    assert.deepEqual(await page.evaluate(() => window.node.status()), { relays: [], peers: 1 });
  }
});

test('tabs share a database, and lose no publish when the one that runs it closes', async (t) => {
  const [port, context] = [await freePort(), await browser(t)];
  const options = { relays: [`ws://127.0.0.1:${port}`], database: 'app' };
  const [first, second, third] = [
    await open(context, options),
    await open(context, options),
    await open(context, options),
  ];
  await assert.rejects(open(context, { ...options, nip65: true }), /nip65: another page/);
  await Promise.all([publish(first, alice.event('first')), publish(second, alice.event('second'))]);
  for (const page of [first, second, third]) await shows(page, ['first', 'second']);

  const burst = Array.from({ length: 40 }, (_, n) => alice.event(`${n}`));
  const publishing = third.evaluate(async (events) => {
    for (const event of events) await window.node.publish(event);
  }, burst);
  await second.waitForFunction(() => window.shown.length > 5, null, { polling: 1 });
  await first.close();
  await second.evaluate(() => window.node.shutdown());
  await publishing;
  const all = ['first', 'second', ...burst.map((event) => event.content)];
  await shows(third, all);

  const url = await gateway(t, port);
  await third.evaluate(async () => {
    window.node.networkUp();
    await Promise.all((await window.node.unsent()).map(({ event }) => window.node.sent(event.id)));
  });
  assert.deepEqual(await atRelay(url), all.toSorted());
});

test('the relays and the policy outlast the tab that has set them', async (t) => {
  const [context, old, fresh, muted] = [await browser(t), await gateway(t), await gateway(t), new Person()];
  const options = { relays: [old], database: 'app' };
  const [first, second] = [await open(context, options), await open(context, options)];
  await first.evaluate(
    async ([old, fresh, muted]) => {
      await window.node.addRelay(fresh);
      await window.node.removeRelay(old);
      await window.node.setPolicy({ muted: [muted] });
    },
    [old, fresh, muted.key],
  );
  await first.close();
  await publish(second, alice.event('later'));
  await assert.rejects(publish(second, muted.event('unheard')), /muted/);
  assert.deepEqual([await atRelay(old), await atRelay(fresh)], [[], ['later']]);
});

test("it starts under Vite's development server", async (t) => {
  const mode = process.env.NODE_ENV;
  process.env.NODE_ENV = 'development';
  const server = await createServer({
    root: 'app',
    logLevel: 'error',
    server: { host: '127.0.0.1', port: await freePort() },
  });
  t.after(() => server.close());
  process.env.NODE_ENV = mode;
  const page = await (await browser(t)).newPage();
  await page.goto((await server.listen()).resolvedUrls!.local[0]);
  const report = await page.evaluate(async (event) => {
    await window.sansio.init();
    return (await window.sansio.Node.start({ database: 'app' })).publish(event);
  }, alice.event('hello'));
  assert.equal(report.reach, 'here');
});

test('a full quota is reported, and what was acknowledged stays', async (t) => {
  const context = await browser(t);
  const page = await context.newPage();
  await page.goto(site);
  const devtools = await context.newCDPSession(page);
  await devtools.send('Storage.overrideQuotaForOrigin', { origin: new URL(site).origin, quotaSize: 6 << 20 });
  await start(page, { database: 'app' });
  const kept: string[] = [];
  await assert.rejects(async () => {
    for (let n = 0; n < 100; n++) {
      const event = alice.event(`${n} `.repeat(50_000));
      await publish(page, event);
      kept.push(event.content);
    }
  }, /quota is used up/);
  assert.ok(kept.length > 0);
  assert.equal(await page.evaluate(async () => (await window.node.query([{}])).events.length), kept.length);
  await shows(await start(page, { database: 'app' }), kept);
});

test('a frozen tab holds up no other, and catches up', async (t) => {
  const [context, typo] = [await browser(t), alice.event('typo')];
  const options = { relays: [await gateway(t)], database: 'app' };
  const [frozen, other] = [await open(context, options), await open(context, options)];
  await publish(other, typo);
  await shows(frozen, ['typo']);
  const devtools = await context.newCDPSession(frozen);
  // Playwright makes every page look visible, and only a hidden one is frozen.
  await frozen.evaluate(() => document.dispatchEvent(new Event('freeze')));
  await devtools.send('Page.setWebLifecycleState', { state: 'frozen' });
  await publish(other, alice.event('', { kind: 5, tags: [['e', typo.id]] }));
  await publish(other, alice.event('meanwhile'));
  await devtools.send('Page.setWebLifecycleState', { state: 'active' });
  await frozen.evaluate(() => document.dispatchEvent(new Event('resume')));
  await frozen.waitForFunction(() => window.shown.includes('meanwhile'), null, { polling: 20 });
  await shows(frozen, ['meanwhile']);
});

test('two bare meshes on one page exchange an event', async (t) => {
  const page = await (await browser(t)).newPage();
  await page.goto(site);
  const event = alice.event('across the page');
  const delivered = await page.evaluate(async (event) => {
    const { Mesh, init } = window.sansio;
    await init();
    const meshes = [new Mesh(), new Mesh()];
    const queue: [number, sansio.Input][] = [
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
