import { bytes, fromRust, members, microseconds, toRust, wholeNumber } from './convert.js';
import * as core from './generated/core.js';
import type {
  Action,
  Config,
  Dialect,
  Input,
  PeerBehaviorObservation,
  RetainedState,
  WireError,
} from './generated/types.js';
import type { Id, Milliseconds, Now } from './values.js';

const ACTIONS = { list: { named: 'Action' } };
const MAX_LENGTH = 2 ** 32 - 1;

/** The event mesh. It does no I/O and sets no timer. A call that throws has changed nothing. */
export class Mesh {
  readonly #core: core.Mesh;

  /** @param seed 32 secret bytes, random by default. The same seed and inputs give the same actions. */
  constructor(config: Config = {}, seed: Uint8Array = crypto.getRandomValues(new Uint8Array(32))) {
    this.#core = new core.Mesh(encode('Config', config), bytes(seed, 'seed'));
  }

  /** Carry out every `send` and `disconnect` that it returns. The other actions are news. */
  handleInput(input: Input, now: Now = systemTime()): Action[] {
    const actions = this.#core.handle_input(encodeTime(now), encode('Input', input));
    return fromRust(ACTIONS, JSON.parse(actions)) as Action[];
  }

  /** When to send `{ type: 'tick' }`, on the monotonic clock. Ask again after every input. */
  nextDeadline(): Milliseconds | null {
    const micros = this.#core.next_deadline();
    return micros === undefined ? null : Number(micros) / 1e3;
  }

  /** A peer's score and counts, or `null` if it never connected or is forgotten. */
  observation(peer: Id): PeerBehaviorObservation | null {
    const json = this.#core.observation(BigInt(wholeNumber(peer, 'peer')));
    return fromRust(
      { option: { named: 'PeerBehaviorObservation' } },
      JSON.parse(json),
    ) as PeerBehaviorObservation | null;
  }

  /** The size of every table. */
  retainedState(): RetainedState {
    return decode('RetainedState', this.#core.retained_state()) as RetainedState;
  }

  /** The settings in force. */
  config(): Required<Config> {
    return decode('Config', this.#core.config()) as Required<Config>;
  }

  /** The limit to give a link's `RecordReader`. */
  maxRecordBytes(dialect?: Dialect): number {
    return this.#core.max_record_bytes(encode('Dialect', dialect));
  }

  /** The cache and the delivered IDs, in the versioned format that Rust reads too. */
  export(): string {
    return this.#core.snapshot();
  }

  /** Takes in what `export` gave. A damaged line loses only itself, and is named in `skipped`. */
  restore(snapshot: string, now: Now = systemTime()): { actions: Action[]; skipped: string[] } {
    const json = this.#core.restore(encodeTime(now), toRust('string', snapshot, 'snapshot') as string);
    const [actions, skipped] = JSON.parse(json) as [unknown, string[]];
    return { actions: fromRust(ACTIONS, actions) as Action[], skipped };
  }

  /** Releases the memory now, instead of when the garbage collector gets to it. */
  free(): void {
    this.#core.free();
  }
}

/** Cuts one link's byte stream into inputs, however the stream was split into chunks. */
export class RecordReader {
  readonly #link: Id;
  readonly #core: core.RecordReader;

  constructor(link: Id, maxRecordBytes: number) {
    this.#link = wholeNumber(link, 'link');
    this.#core = new core.RecordReader(wholeNumber(maxRecordBytes, 'maxRecordBytes', MAX_LENGTH));
  }

  /** An oversized record becomes a `bad_record`, and its bytes are skipped without being kept. */
  read(chunk: Uint8Array): Input[] {
    this.#core.feed(bytes(chunk, 'chunk'));
    const inputs: Input[] = [];
    for (let next; (next = this.#core.next_record()) !== undefined;) {
      inputs.push(
        typeof next === 'string'
          ? { type: 'bad_record', link: this.#link, error: decode('WireError', next) as WireError }
          : { type: 'record', link: this.#link, record: next },
      );
    }
    return inputs;
  }

  /** Releases the memory now, instead of when the garbage collector gets to it. */
  free(): void {
    this.#core.free();
  }
}

/** A record with its length in front, ready for a byte stream. */
export function frame(record: Uint8Array): Uint8Array<ArrayBuffer> {
  const framed = new Uint8Array(4 + bytes(record, 'record').length);
  new DataView(framed.buffer).setUint32(0, record.length);
  framed.set(record, 4);
  return framed;
}

function systemTime(): Now {
  return { monotonic: performance.now(), unix: Date.now() };
}

function encodeTime(now: Now): string {
  const { monotonic, unix } = members(now, 'now');
  return JSON.stringify({
    monotonic: microseconds(monotonic, 'now.monotonic'),
    unix: Math.floor(microseconds(unix, 'now.unix') / 1e6),
  });
}

function encode(named: string, value: unknown): string {
  return JSON.stringify(toRust({ named }, value, named.toLowerCase()));
}

function decode(named: string, json: string): unknown {
  return fromRust({ named }, JSON.parse(json));
}
