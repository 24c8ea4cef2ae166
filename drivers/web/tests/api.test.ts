import assert from 'node:assert/strict';
import { test } from 'node:test';

import { Mesh, RecordReader, frame } from 'nostr-sansio';

import { Pair, note, only } from './common.js';

test('an event crosses, and the largest ID comes back exactly', () => {
  const [id, event] = [Number.MAX_SAFE_INTEGER, note('\u{feff}héllo "🌍"\n')];
  const pair = new Pair(id);
  const actions = pair.handle(0, { type: 'publish', request: id, event });
  assert.deepEqual(only('published', actions), [{ type: 'published', request: id, result: { ok: true } }]);
  assert.deepEqual(only('deliver', actions), [{ type: 'deliver', peer: id, event }]);
  assert.equal(pair.meshes[1].retainedState().cached_event_bytes, Buffer.byteLength(JSON.stringify(event)));
});

test('misbehaviour is an action and leaves evidence', () => {
  const mesh = new Mesh();
  mesh.handleInput({ type: 'link_up', link: 1, peer: 2 });
  const actions = mesh.handleInput({ type: 'record', link: 1, record: Buffer.from('["EOSE","x"]') });
  const offence = { type: 'bad_record', error: { type: 'unknown_type', text: 'EOSE' } };
  assert.deepEqual(actions, [{ type: 'misbehaved', peer: 2, event_id: null, offence }]);
  assert.equal(mesh.observation(2)?.invalid_messages, 1);
  assert.equal(mesh.observation(3), null);
});

test('time is in milliseconds, and a refusal is a value', () => {
  const mesh = new Mesh({ cache_ttl: 1_500.5, allowed_kinds: [1] });
  assert.equal(mesh.config().cache_ttl, 1_500.5);
  assert.equal(mesh.nextDeadline(), null);
  const now = { monotonic: 1_000, unix: 1_790_000_000_000 };
  const [refusal] = only('published', mesh.handleInput({ type: 'publish', request: 1, event: note('+', 7) }, now));
  assert.deepEqual(refusal.result, { ok: false, error: { type: 'kind_not_allowed' } });
  mesh.handleInput({ type: 'publish', request: 2, event: note('brief') }, now);
  const deadline = mesh.nextDeadline() ?? 0;
  assert.ok(deadline >= 2_500.5 && deadline < 10_000, `${deadline}`);
  mesh.handleInput({ type: 'tick' }, { ...now, monotonic: deadline });
  assert.equal(mesh.retainedState().cached_events, 0);
});

test('bad input throws an ordinary error and changes nothing', () => {
  const pair = new Pair(2);
  const [mesh] = pair.meshes;
  const [before, event] = [mesh.retainedState(), note('after all that')];
  const loop = { ...event, tags: [] as unknown[] };
  loop.tags.push(loop);
  // Each line also shows that the compiler would have refused it, where it can tell.
  const cases: [() => unknown, RegExp][] = [
    // @ts-expect-error
    [() => mesh.handleInput(null), /input must be an object/],
    // @ts-expect-error
    [() => mesh.handleInput({ type: 'constructor' }), /input.type must be one of .*link_up/],
    // @ts-expect-error
    [() => mesh.handleInput({ type: 'link_up', link: 5 }), /input.peer must be a whole number/],
    // @ts-expect-error
    [() => mesh.handleInput({ type: 'link_down', link: 1n }), /input.link must be a whole number/],
    // @ts-expect-error
    [() => mesh.handleInput({ type: 'record', link: 1, record: '[]' }), /input.record must be a Uint8Array/],
    // @ts-expect-error
    [() => mesh.handleInput({ type: 'set_policy', link: 1, policy: { psuh: true } }), /has no field "psuh"/],
    // @ts-expect-error
    [() => mesh.handleInput({ type: 'subscribe', request: 1, filters: [{ kind: 1 }] }), /unknown filter key `kind`/],
    // @ts-expect-error
    [() => mesh.handleInput({ type: 'publish', request: 1, event: loop }), /circular/],
    // @ts-expect-error
    [() => mesh.maxRecordBytes('xml'), /dialect must be one of array, envelope/],
    // @ts-expect-error
    [() => mesh.restore(7), /snapshot must be a string/],
    // @ts-expect-error
    [() => new Mesh({ fanOut: 3 }), /config has no field "fanOut"/],
    [() => mesh.handleInput({ type: 'link_down', link: 2 ** 53 }), /input.link must be a whole number/],
    [() => mesh.handleInput({ type: 'tick' }, { monotonic: NaN, unix: 0 }), /now.monotonic must be/],
    [() => mesh.handleInput({ type: 'publish', request: 1, event: { ...event, content: '' } }), /not the hash/],
    [() => mesh.handleInput({ type: 'publish', request: 1, event: { ...event, content: '\ud800' } }), /escape/],
    [() => mesh.handleInput({ type: 'disrupted', peer: 2, event_id: 'é'.repeat(32) }), /./],
    [() => mesh.observation(-1), /peer must be a whole number/],
    [() => mesh.restore('{}'), /not a mesh snapshot/],
    [() => new Mesh({ fanout: 0 }), /`fanout` must not be zero/],
    [() => new Mesh({ max_hops: 256 }), /256/],
    [() => new Mesh({}, new Uint8Array(31)), /32 bytes/],
  ];
  for (const [call, message] of cases) {
    const isOrdinary = (error: unknown) => error instanceof Error && !(error instanceof WebAssembly.RuntimeError);
    assert.throws(call, isOrdinary);
    assert.throws(call, message);
  }
  assert.deepEqual(mesh.retainedState(), before);
  assert.equal(only('deliver', pair.handle(0, { type: 'publish', request: 1, event })).length, 1);
});

test('records survive any split, and an oversized one loses only itself', () => {
  const records = [Uint8Array.of(0xff, 0), new Uint8Array(9), new Uint8Array(0), Uint8Array.of(1)];
  const stream = Buffer.concat(records.map(frame));
  const expected = records.map((record) =>
    record.length > 8
      ? { type: 'bad_record', link: 3, error: { type: 'too_large', bytes: 9, limit: 8 } }
      : { type: 'record', link: 3, record },
  );
  for (let cut = 0; cut <= stream.length; cut++) {
    const reader = new RecordReader(3, 8);
    assert.deepEqual([...reader.read(stream.subarray(0, cut)), ...reader.read(stream.subarray(cut))], expected);
  }
});

test('an export restores, apart from a damaged line', () => {
  const [first, second] = [new Mesh(), new Mesh()];
  for (const content of ['kept', 'damaged']) first.handleInput({ type: 'publish', request: 1, event: note(content) });
  const { skipped } = second.restore(first.export().replace('damaged', 'changed'));
  assert.match(skipped.join(), /^line 5: the ID is not the hash of the event$/);
  assert.equal(second.retainedState().cached_events, 1);
});
