// The whole node in Node.js, against the gateway.

import assert from 'node:assert/strict';
import { test, type TestContext } from 'node:test';

import { Node, type NodeOptions, type QueryReport, type Subscription, type Update } from 'nostr-sansio';
import { unwrapEvent, wrapEvent } from 'nostr-tools/nip17';
import { npubEncode } from 'nostr-tools/nip19';
import { unpackEventFromToken, validateEvent } from 'nostr-tools/nip98';

import { Person, example, folder, freePort, gateway } from './rig.js';

async function start(t: TestContext, options: NodeOptions): Promise<Node> {
  const node = await Node.start(options);
  t.after(() => node.shutdown());
  return node;
}

async function next<Type extends Update['type']>(feed: Subscription, type: Type) {
  for (;;) {
    const { value } = await feed.next();
    assert.ok(value, 'the subscription has ended');
    if (value.type === type) return value as Extract<Update, { type: Type }>;
  }
}

async function page(feed: Subscription): Promise<[string[], QueryReport]> {
  for (const texts: string[] = []; ;) {
    const { value } = await feed.next();
    if (value?.type === 'event') texts.push(value.event.content);
    if (value?.type === 'caught_up') return [texts.toSorted(), value.report];
  }
}

test('a timeline scrolls back, is live, and loses what is deleted or muted', async (t) => {
  const [relays, alice] = [[await gateway(t)], new Person()];
  const [writer, reader] = [await start(t, { relays }), await start(t, { relays })];
  const notes = [1, 2, 3, 4].map((age) => alice.event(`${age}`, { age: age * 4_000 }));
  for (const note of notes) assert.equal((await writer.publish(note)).reach, 'relay');

  const feed = reader.subscribe([{ kinds: [1], authors: [alice.key], limit: 2 }]);
  assert.deepEqual((await page(feed))[0], ['1', '2']);
  await feed.loadMore(5);
  const [older, report] = await page(feed);
  assert.deepEqual([older, report.wholeSince], [['3', '4'], 0]);

  const fresh = alice.event('fresh');
  await writer.publish(fresh);
  assert.deepEqual(await next(feed, 'event'), { type: 'event', event: fresh, isLive: true });
  await writer.publish(alice.event('', { kind: 5, tags: [['e', fresh.id]] }));
  assert.deepEqual(await next(feed, 'removed'), { type: 'removed', id: fresh.id, reason: 'deleted' });
  assert.equal((await reader.count([{ kinds: [1] }])).count, 4);
  assert.deepEqual((await reader.get(notes[0].id)).event, notes[0]);
  await reader.setPolicy({ muted: [npubEncode(alice.key)] });
  assert.equal((await next(feed, 'removed')).reason, 'muted');
  await reader.setPolicy({ auth: [] });
  assert.deepEqual((await reader.query([{ kinds: [1] }])).events, []);

  await reader.shutdown();
  for await (const update of feed) assert.equal(update.type, 'removed');
  await assert.rejects(reader.query([{}]), { code: 'stopped' });
});

test('edits at once lose nothing, and one that is unproved is refused', async (t) => {
  const [url, signer, friends] = [await gateway(t), new Person(), [new Person().key, new Person().key]];
  const node = await start(t, { relays: [url], signer });
  const follow = (key: string) => node.edit(3, (list) => ({ ...list, tags: [...list.tags, ['p', key]] }));
  await Promise.all(friends.map(follow));
  const { event } = await (await start(t, { relays: [url] })).latest(3, signer.key);
  assert.deepEqual(
    event?.tags,
    friends.map((key) => ['p', key]),
  );

  await node.addRelay(`ws://127.0.0.1:${await freePort()}`);
  await assert.rejects(follow(signer.key), { code: 'unproved' });
});

test('a message goes to its inbox, and is read there after AUTH', async (t) => {
  const [index, inbox, alice, bob] = [await gateway(t), await gateway(t), new Person(), new Person()];
  const options = { relays: [index], nip65: true, allowPrivate: true };
  const [sender, recipient] = [await start(t, options), await start(t, options)];
  const wrap = wrapEvent(alice.secret, { publicKey: bob.key }, 'hello');
  await recipient.publish(bob.event('', { kind: 10050, tags: [['relay', inbox]] }));
  const { sources } = await sender.publish(wrap);
  assert.deepEqual(
    sources.filter((it) => it.isAccepted).map((it) => it.source),
    ['store', inbox],
  );

  await recipient.addAccount(bob);
  const { event } = await next(recipient.subscribe([{ kinds: [1059], '#p': [bob.key] }]), 'event');
  assert.equal(unwrapEvent(event, bob.secret).content, 'hello');
});

test('a request gets its reply, and a sync carries events up', async (t) => {
  const [url, wallet, user] = [await gateway(t), new Person(), new Person()];
  const [server, client] = [await start(t, { relays: [url] }), await start(t, {})];
  await client.publish(user.event('kept here'));
  await client.addRelay(url);
  assert.equal((await client.sync(url, { kinds: [1] }, 'up')).sent, 1);

  const requests = server.subscribe([{ kinds: [23194] }]);
  await next(requests, 'caught_up');
  const reply = client.request(user.event('pay', { kind: 23194 }), { kinds: [23195] });
  await server.publish(wallet.event((await next(requests, 'event')).event.content, { kind: 23195 }));
  assert.equal((await reply).content, 'pay');
  await assert.rejects(client.request(user.event('', { kind: 23194 }), { kinds: [7] }, { timeout: 200 }), {
    code: 'no_reply',
  });
});

test('what cannot be sent waits, and is returned at the end', async () => {
  const [url, note] = [`ws://127.0.0.1:${await freePort()}`, new Person().event('later')];
  const node = await Node.start({ relays: [url] });
  const { reach, isQueued } = await node.publish(note);
  assert.deepEqual([reach, isQueued], ['here', true]);
  const { isComplete, missing } = await node.query([{}]);
  assert.ok(!isComplete && missing[0].startsWith(url), missing[0]);
  assert.deepEqual(
    (await node.shutdown()).map((entry) => entry.event),
    [note],
  );
});

test('a query right after joining a mesh has its events, or does not say that it has', async (t) => {
  const contact = await example(
    t,
    'gateway',
    ['--listen', '0', '--mesh-listen', '0', '--key', `${folder()}/key`],
    'join with ',
  );
  const [note, writer] = [new Person().event('early'), await start(t, { join: [contact] })];
  const alone = await start(t, { join: [contact.replace(/\d+$/, `${await freePort()}`)] });
  assert.equal((await alone.query([{ kinds: [1] }])).isComplete, false);
  assert.equal((await alone.publish(note)).sources.find((it) => it.source === 'mesh')?.isAccepted, false);

  const watching = (await start(t, { join: [contact] })).subscribe([{ kinds: [1] }]);
  await writer.publish(note);
  await next(watching, 'event');
  const { events, isComplete } = await (await start(t, { join: [contact] })).query([{ kinds: [1] }]);
  assert.ok(events.length === 1 || !isComplete);
});

test('errors say what is wrong, and a signal ends a call', async (t) => {
  await assert.rejects(Node.start({ relays: ['https://example.com'] }), { code: 'start', message: /relay's URL/ });
  await assert.rejects(Node.start({ relay: [] } as NodeOptions), /unknown field `relay`/);
  await assert.rejects(Node.start({ database: 'app' }), /needs a browser/);
  await assert.rejects(
    Node.start({ relays: ['ws://user:sesame@127.0.0.1'] }),
    (error: Error) => !/sesame/.test(error.message),
  );
  const node = await start(t, {});
  await assert.rejects(node.publish({ ...new Person().event('a'), content: 'b' }), { code: 'invalid', message: /ID/i });
  await assert.rejects(node.query([{ kinds: ['1' as never] }]), /filters\[0\].*kinds/);
  await assert.rejects(node.query({} as never), /filters: it must be an array/);
  await assert.rejects(node.query([{ since: NaN }]), /`since` is NaN/);
  await assert.rejects(node.query([{ search: '😀'.slice(0, 1) }]), /surrogate/);
  await assert.rejects(node.subscribe([{ '#p': ['npub1oops'] }]).next(), { code: 'refused' });
  await assert.rejects(node.subscribe([{ authors: ['oops'] }]).next(), { code: 'invalid' });
  await assert.rejects(
    node.edit(3, (list) => list),
    { code: 'signer' },
  );

  const stop = new AbortController();
  setTimeout(() => stop.abort(new Error('enough')), 20);
  await assert.rejects(next(node.subscribe([{}], { signal: stop.signal }), 'event'), /enough/);
  await assert.rejects(node.query([{}], { signal: AbortSignal.abort() }), { name: 'AbortError' });
});

test('nostr-tools takes its NIP-98 header', async (t) => {
  const [signer, url, body] = [new Person(), 'https://example.com/a?b=1', { name: 'é' }];
  const node = await start(t, { signer });
  const [first, second] = await Promise.all(
    [0, 1].map(() => node.httpAuth('post', `${url}#part`, JSON.stringify(body))),
  );
  const event = await unpackEventFromToken(first);
  assert.ok((await validateEvent(event, url, 'POST', body)) && event.pubkey === signer.key && first !== second);
});
