import { NodeError } from './error.js';
import type { Call, FeedStatus, Update } from './generated/core.js';
import type { Link } from './link.js';
import type { Filter } from './values.js';

/** As many as the node itself remembers. */
const MAX_REMEMBERED = 262_144;
const CLOSED = new NodeError({ code: 'stopped', message: 'the subscription is closed' });

type Opening = Extract<Call, { method: 'subscribe' | 'request' }>;

/**
 * Updates, for `for await`. It ends when the node is shut down, and throws if it is refused or aborted.
 * Leaving the loop closes it.
 */
export class Subscription implements AsyncIterableIterator<Update> {
  readonly #link: Link;
  readonly #opening: Opening;
  readonly #feed: number;
  readonly #ended = new AbortController();
  /** A node that takes over from another page's reads the feed from its start. */
  readonly #shown = new Set<string>();
  #batch: Update[] = [];
  #pull: Promise<void> | undefined;

  /** @internal */
  constructor(link: Link, opening: Opening, signal: AbortSignal | undefined) {
    this.#link = link;
    this.#opening = opening;
    const [feed, reply] = link.start(opening, signal, () =>
      opening.method === 'subscribe' ? { ...opening, shown: [...this.#shown] } : opening,
    );
    this.#feed = feed;
    reply.catch((error: unknown) => this.#ended.abort(error));
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<Update, undefined>> {
    try {
      for (;;) {
        this.#ended.signal.throwIfAborted();
        const value = this.#batch.pop();
        if (value === undefined) await (this.#pull ??= this.#refill());
        else if (this.#isNews(value)) return { value, done: false };
      }
    } catch (error) {
      this.close();
      if (error === CLOSED || error === SHUT_DOWN) return { value: undefined, done: true };
      throw error;
    }
  }

  async return(): Promise<IteratorResult<Update, undefined>> {
    this.close();
    return { value: undefined, done: true };
  }

  /** Cancels it at every source. */
  close(): void {
    this.#ended.abort(CLOSED);
    this.#link.cancel(this.#feed, CLOSED);
  }

  /** Scrolls back, so that it is whole for this many more events. Another `caught_up` follows them. */
  async loadMore(events: number): Promise<void> {
    await this.#link.ask({ method: 'load_more', feed: this.#feed, events });
  }

  /** Replaces the filters. Events that no longer match are `removed`, and another `caught_up` follows. */
  async setFilters(filters: readonly Filter[]): Promise<void> {
    await this.#link.ask({ method: 'set_filters', feed: this.#feed, filters });
    this.#opening.filters = structuredClone(filters);
  }

  /** Whether it is whole now, and why not. It is `null` once it has ended. */
  status(): Promise<FeedStatus | null> {
    return this.#link.ask({ method: 'feed_status', feed: this.#feed });
  }

  async #refill(): Promise<void> {
    const batch = await this.#link.ask<Update[]>({ method: 'pull', feed: this.#feed }, this.#ended.signal);
    this.#batch = batch.reverse();
    this.#pull = undefined;
  }

  #isNews(update: Update): boolean {
    if (update.type === 'removed') this.#shown.delete(update.id);
    if (update.type !== 'event' || isEphemeral(update.event.kind)) return true;
    if (this.#shown.has(update.event.id)) return false;
    if (this.#shown.size === MAX_REMEMBERED) this.#shown.clear();
    this.#shown.add(update.event.id);
    return true;
  }
}

function isEphemeral(kind: number): boolean {
  return kind >= 20_000 && kind < 30_000;
}

export const SHUT_DOWN = new NodeError({ code: 'stopped', message: 'the node has been shut down' });
