// The package against the `node` example, and then against that node's own recording.

import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';

import { Mesh, RecordReader, frame, type Action, type Config, type Input } from 'nostr-sansio';

import { note, only } from './common.js';
// A trace is in the JSON of the Rust types, which the package does not expose.
import { fromRust, toRust } from './node_modules/nostr-sansio/dist/convert.js';

const TRACE = 'native.trace';

/** A mesh with one TCP link to loopback. */
class Peer {
  readonly mesh: Mesh;
  readonly news: Action[] = [];
  readonly socket;
  #timer: NodeJS.Timeout | undefined;

  constructor(port: number, config: Config) {
    this.mesh = new Mesh(config);
    this.socket = connect(port, '127.0.0.1').setNoDelay();
    const reader = new RecordReader(1, this.mesh.maxRecordBytes());
    this.socket.on('data', (chunk) => reader.read(chunk).forEach((input) => this.handle(input)));
    // The node resets its connections when it stops.
    this.socket.on('error', () => this.handle({ type: 'link_down', link: 1 }));
    this.handle({ type: 'link_up', link: 1, peer: 1 });
  }

  handle(input: Input): void {
    for (const action of this.mesh.handleInput(input)) {
      if (action.type === 'send') this.socket.write(frame(action.record));
      else this.news.push(action);
    }
    clearTimeout(this.#timer);
    const deadline = this.mesh.nextDeadline();
    if (deadline === null) return;
    this.#timer = setTimeout(() => this.handle({ type: 'tick' }), deadline - performance.now()).unref();
  }

  delivered(): string[] {
    return only('deliver', this.news).map(({ event }) => event.id);
  }
}

async function until(what: string, holds: () => boolean): Promise<void> {
  for (const started = Date.now(); !holds(); await sleep(20)) {
    assert.ok(Date.now() - started < 120_000, `waited in vain for ${what}`);
  }
}

test('twelve meshes exchange events with a native node over TCP', async (t) => {
  const program = `${process.env.EXAMPLES ?? assert.fail('run tests/adapters')}/node`;
  const node = spawn(program, ['--listen', '127.0.0.1:0', '--publish', '-', '--trace', TRACE]);
  t.after(() => node.kill());
  const [printed, log]: string[][] = [[], []];
  createInterface(node.stdout).on('line', (line) => printed.push(JSON.parse(line).id));
  createInterface(node.stderr).on('line', (line) => log.push(line));
  await until('the node', () => log.length > 0);
  const port = Number(/^listening on 127.0.0.1:(\d+)$/.exec(log[0])?.[1]);

  // More than the fanout, so that salted tie-breaks show in the trace. Half keep to JSON.
  const peers = Array.from({ length: 12 }, (_, n) => new Peer(port, { upgrade: n % 2 === 0 }));
  const theirs = Array.from({ length: 12 }, (_, n) => note(`from Rust ${'é'.repeat(n * 40)}`));
  const ours = peers.map((_, n) => note(`from JavaScript ${n}`));
  // One more peer sends nonsense, offers what it does not have, and leaves.
  const liar = connect(port, '127.0.0.1').resume();
  const offer = ['INV', ['0', '1'], 'f'.repeat(64), 1, 400, 4];
  liar.write(frame(Buffer.from('["EOSE"]')));
  liar.write(frame(Uint8Array.of(0xff, 0xfe)));
  liar.write(frame(Buffer.from(JSON.stringify(offer))));

  node.stdin.end(theirs.map((event) => JSON.stringify(event)).join('\n'));
  peers.forEach((peer, n) => peer.handle({ type: 'publish', request: n, event: ours[n] }));
  await until('every event', () => printed.length === 12 && peers.every((peer) => peer.delivered().length >= 23));
  assert.deepEqual(printed.sort(), ours.map(({ id }) => id).sort());
  peers.forEach((peer, n) => {
    const others = [...theirs, ...ours].filter((event) => event !== ours[n]);
    assert.deepEqual(peer.delivered().sort(), others.map(({ id }) => id).sort());
    assert.deepEqual(only('misbehaved', peer.news), []);
  });
  assert.ok(peers[1].mesh.observation(1)!.valid_frames > 0);

  await until('the false offer to time out', () => readFileSync(TRACE, 'utf8').includes('"timed_out"'));
  liar.destroy();
  await until('the liar to leave', () => readFileSync(TRACE, 'utf8').includes('"link_down"'));
  node.kill('SIGINT');
  await once(node, 'exit');
});

/** A trace keeps only the start and a digest of a long string. */
function abridge(_key: string, value: unknown): unknown {
  if (typeof value !== 'string' || Buffer.byteLength(value) <= 256) return value;
  const { read } = new TextEncoder().encodeInto(value, new Uint8Array(96));
  return `${value.slice(0, read)}…${createHash('sha256').update(value).digest('hex').slice(0, 32)}`;
}

/** Runs the recording through the package's API. Each step has what was recorded and what came. */
function replay(changeSeed = (seed: Uint8Array) => seed) {
  const [header, ...lines] = readFileSync(TRACE, 'utf8')
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));
  const config = fromRust({ named: 'Config' }, header.config) as Config;
  const mesh = new Mesh(config, changeSeed(Uint8Array.from(header.seed)));
  const steps = Array.from({ length: lines.length / 2 }, (_, n) => {
    const [{ at, unix, input: json }, recorded] = lines.slice(2 * n);
    const input = fromRust({ named: 'Input' }, json) as Input;
    const actions = mesh.handleInput(input, { monotonic: at / 1e3, unix: unix * 1e3 });
    const deadline = mesh.nextDeadline();
    const replayed = {
      actions: JSON.parse(JSON.stringify(toRust({ list: { named: 'Action' } }, actions, 'actions'), abridge)),
      deadline: deadline === null ? null : Math.round(deadline * 1e3),
    };
    return { input, actions, recorded, replayed };
  });
  return { mesh, steps };
}

test("the native node's trace replays to the same actions and deadlines", (t) => {
  const { steps } = replay();
  steps.forEach(({ recorded, replayed }) => assert.deepEqual(replayed, recorded));
  const types = new Set(steps.flatMap(({ actions }) => actions.map(({ type }) => type)));
  for (const type of ['send', 'deliver', 'published', 'upgraded', 'misbehaved', 'timed_out'] as const) {
    assert.ok(types.has(type), `the trace has no ${type}`);
  }
  t.diagnostic(`${steps.length} steps, ${steps.flatMap(({ actions }) => actions).length} actions`);

  const reseeded = replay((seed) => seed.reverse()).steps;
  assert.notDeepEqual(
    reseeded.map((step) => step.replayed),
    steps.map((step) => step.replayed),
  );
});

test('the declared types fit what Rust really reads and writes', () => {
  const { mesh, steps } = replay();
  const samples: [string, unknown][] = [
    ['Required<api.Config>', mesh.config()],
    ['api.RetainedState', mesh.retainedState()],
    [
      'api.PeerBehaviorObservation',
      mesh.observation(
        only(
          'deliver',
          steps.flatMap((step) => step.actions),
        )[0].peer,
      ),
    ],
    ...steps.map(({ input }): [string, unknown] => ['api.Input', input]),
    ...steps.map(({ actions }): [string, unknown] => ['api.Action[]', actions]),
  ];
  // Literals, so that the compiler objects to a missing field and to an undeclared one alike.
  const literal = (value: unknown) => {
    const marked = JSON.stringify(value, (_, part) => (part instanceof Uint8Array ? '\0bytes' : part));
    return marked.replaceAll('"\\u0000bytes"', 'new Uint8Array()');
  };
  const lines = new Set(samples.map(([type, value]) => `(${literal(value)}) satisfies ${type};`));
  writeFileSync('samples.ts', ["import type * as api from 'nostr-sansio';", ...lines].join('\n'));
  const compiler = spawnSync('tsc', ['--noEmit'], { encoding: 'utf8' });
  assert.equal(compiler.status, 0, compiler.stdout || inspect(compiler.error));
});
