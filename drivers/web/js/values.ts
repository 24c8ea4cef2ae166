/**
 * A link, peer or request ID: a whole number from 0 to `Number.MAX_SAFE_INTEGER`. A larger one is
 * refused, since two of those can round to the same number.
 */
export type Id = number;

export type Milliseconds = number;

/** The time of an input, on both clocks. */
export interface Now {
  /** Drives timeouts, like `performance.now()`. */
  monotonic: Milliseconds;
  /** Judges the dates inside events, like `Date.now()`. */
  unix: Milliseconds;
}

/** A signed event. A node or a mesh verifies each one that it is given. */
export interface NostrEvent {
  id: string;
  pubkey: string;
  created_at: number;
  kind: number;
  tags: string[][];
  content: string;
  sig: string;
}

/** An event before it is signed. */
export type EventTemplate = Pick<NostrEvent, 'kind' | 'created_at' | 'tags' | 'content'>;

/** What `window.nostr` is (NIP-07). It may take five minutes over a signature, and declines by throwing. */
export interface Signer {
  getPublicKey(): string | Promise<string>;
  signEvent(template: EventTemplate): NostrEvent | Promise<NostrEvent>;
}

/** A NIP-01 filter. An empty list matches nothing. */
export interface Filter {
  ids?: string[];
  authors?: string[];
  kinds?: number[];
  since?: number;
  until?: number;
  limit?: number;
  search?: string;
  [tag: `#${string}`]: string[] | undefined;
}

export type Outcome<Refusal> = { ok: true } | { ok: false; error: Refusal };
