import { NodeError, describe } from './error.js';
import type {
  Call,
  CountReport,
  Lookup,
  Message,
  NodeStatus,
  OutboxEntry,
  Policy,
  PublishReport,
  QueryReport,
  Reading,
  Settings,
  SyncReport,
} from './generated/core.js';
import { Link } from './link.js';
import { SHUT_DOWN, Subscription } from './subscription.js';
import type { EventTemplate, Filter, NostrEvent, Signer } from './values.js';

/** Each try finds a newer version than the last, so only another device that never stops needs more. */
const MAX_EDIT_TRIES = 4;
const DIAL_WAIT = 2_000;

export interface Abortable {
  signal?: AbortSignal;
}

export interface ReadOptions extends Abortable, Reading {}

export interface NodeOptions extends Settings {
  /** The name under which a browser keeps events and unsent posts. Without one they are kept in memory. */
  database?: string;
  /** A first account. The node does not wait for it. */
  signer?: Signer;
  /** Takes what the node says of its mesh links and its signer. */
  log?: (text: string) => void;
}

/** A running node. Pages that give the same `database` share one. */
export class Node {
  readonly #link: Link;
  readonly #log: (text: string) => void;
  /** The latest comes last. */
  readonly #signers = new Map<string, Signer>();
  readonly #publishes = new Set<Promise<unknown>>();
  readonly #listeners = new AbortController();
  #loggingIn: Promise<unknown> = Promise.resolve();
  #editing: Promise<unknown> = Promise.resolve();
  #stopping: Promise<OutboxEntry[]> | undefined;

  private constructor(settings: Settings, database: string | undefined, log: NodeOptions['log']) {
    if (database !== undefined && (typeof database !== 'string' || database === '')) {
      throw new TypeError('`database` must be a name');
    }
    this.#log = log ?? (() => {});
    this.#link = new Link({ settings: JSON.stringify(settings), database }, (news) => this.#onNews(news));
  }

  static async start({ database, log, signer, ...settings }: NodeOptions = {}): Promise<Node> {
    let node;
    try {
      node = new Node(settings, database, log);
      await node.#link.change(
        'hello',
        { method: 'hello', settings },
        { method: 'hello', settings: { ...settings, relays: [] } },
      );
    } catch (error) {
      const failure = new NodeError({ code: 'start', message: describe(error) });
      if (node !== undefined) node.#link.close(failure);
      throw failure;
    }
    node.#listen(database !== undefined);
    // A signer may wait for its user, and the node must work all the same.
    if (signer) (node.#loggingIn = node.addAccount(signer)).catch((error: unknown) => node.#log(describe(error)));
    if (settings.join?.length) await node.#waitForAPeer();
    return node;
  }

  /**
   * Sends an event to every source, and resolves once it is committed and the relays have had 3 s. The
   * outbox goes on trying the others. It rejects if the event will not get out. To abort stops only the wait.
   */
  publish(event: NostrEvent, { signal }: Abortable = {}): Promise<PublishReport> {
    return this.#publish({ method: 'publish', event, targets: null }, signal);
  }

  /** As `publish`, to these relays and nowhere else. They need not be the node's. */
  publishTo(event: NostrEvent, relays: readonly string[], { signal }: Abortable = {}): Promise<PublishReport> {
    return this.#publish({ method: 'publish', event, targets: [...relays] }, signal);
  }

  /** The stored events that match any filter, from every source, and whether each answered in full. */
  query(filters: readonly Filter[], { signal, ...reading }: ReadOptions = {}): Promise<QueryReport> {
    return this.#link.ask({ method: 'query', filters, reading }, signal);
  }

  /** The database's matches at once, then each source's, and new ones. With a `limit` it can scroll back. */
  subscribe(filters: readonly Filter[], { signal, ...reading }: ReadOptions = {}): Subscription {
    return new Subscription(
      this.#link,
      { method: 'subscribe', filters: structuredClone(filters), reading, shown: [] },
      signal,
    );
  }

  /** Counts here, and at relays by NIP-45. */
  count(filters: readonly Filter[], { signal, ...reading }: ReadOptions = {}): Promise<CountReport> {
    return this.#link.ask({ method: 'count', filters, reading }, signal);
  }

  /** One event, by its ID, a `note`, an `nevent`, an `naddr` or an `nprofile`. Calls at one time share their requests. */
  get(pointer: string, { signal }: Abortable = {}): Promise<Lookup> {
    return this.#link.ask({ method: 'get', pointer }, signal);
  }

  /** An author's event of a replaceable kind, or of an addressable one with this `identifier`. */
  latest(kind: number, author: string, options: Abortable & { identifier?: string } = {}): Promise<Lookup> {
    return this.#link.ask({ method: 'latest', kind, author, identifier: options.identifier ?? '' }, options.signal);
  }

  /**
   * Publishes a new version of one of the latest account's replaceable events, without wiping out a newer one.
   * `change` is given the current version, and is called again if a newer one turns up. It rejects as
   * `unproved` if a relay that ought to hold the event has not answered, unless you `insist`.
   */
  edit(
    kind: number,
    change: (draft: EventTemplate) => EventTemplate | Promise<EventTemplate>,
    { identifier, insist = false, signal }: Abortable & { identifier?: string; insist?: boolean } = {},
  ): Promise<PublishReport> {
    const edit = async (): Promise<PublishReport> => {
      const [account, signer] = await this.#account();
      let base = (await this.latest(kind, account, { identifier, signal })).event;
      for (let tries = 1; ; tries++) {
        const created_at = Math.max(Math.floor(Date.now() / 1e3), (base?.created_at ?? 0) + 1);
        const tags = structuredClone(base?.tags) ?? (identifier === undefined ? [] : [['d', identifier]]);
        const draft = await change({ kind, created_at, tags, content: base?.content ?? '' });
        if (!draft) throw new NodeError({ code: 'invalid', message: '`change` must return the new draft' });
        const event = await sign(signer, draft);
        try {
          return await this.#publish({ method: 'edit', event, base, insists: insist }, signal);
        } catch (error) {
          base = error instanceof NodeError ? (error.newer ?? null) : null;
          if (base === null || tries === MAX_EDIT_TRIES) throw error;
        }
      }
    };
    return (this.#editing = this.#editing.then(edit, edit));
  }

  /** Sends an event once the relays are listening for `reply`, and resolves with the first, as from a wallet. */
  async request(event: NostrEvent, reply: Filter, options: ReadOptions = {}): Promise<NostrEvent> {
    for await (const update of this.requestAll(event, [reply], options))
      if (update.type === 'event') return update.event;
    throw SHUT_DOWN;
  }

  /** As `request`, but it yields every reply. It throws `no_reply` when its time is up. */
  requestAll(event: NostrEvent, replies: readonly Filter[], { signal, ...reading }: ReadOptions = {}): Subscription {
    return new Subscription(this.#link, { method: 'request', event, filters: replies, reading }, signal);
  }

  /** Brings the node's events and those of one of its relays in line, by NIP-77 or else by paging. */
  sync(
    relay: string,
    filter: Filter,
    direction: 'both' | 'down' | 'up',
    { signal }: Abortable = {},
  ): Promise<SyncReport> {
    return this.#link.ask({ method: 'sync', relay, filters: [filter], direction }, signal);
  }

  /** The events in the outbox. */
  unsent(): Promise<OutboxEntry[]> {
    return this.#link.ask({ method: 'unsent' });
  }

  /** Waits until an event has left the outbox. It is `null` if the event is not there. */
  sent(id: string, { signal }: Abortable = {}): Promise<OutboxEntry | null> {
    return this.#link.ask({ method: 'sent', id }, signal);
  }

  /** Takes an event out of the outbox. Relays that have it keep it. */
  async withdraw(id: string): Promise<void> {
    await this.#link.ask({ method: 'withdraw', id });
  }

  /** Open subscriptions are read from it too. To add one twice is harmless. */
  async addRelay(url: string): Promise<void> {
    await this.#link.ask({ method: 'add_relay', url });
  }

  async removeRelay(url: string): Promise<void> {
    await this.#link.ask({ method: 'remove_relay', url });
  }

  /** Logs in, and resolves with the key. The node authenticates as it at its relays, and at those of its lists. */
  async addAccount(signer: Signer): Promise<string> {
    const account = await ofSigner(() => signer.getPublicKey());
    this.#signers.delete(account);
    this.#signers.set(account, signer);
    await this.#link.change(`account ${account}`, { method: 'add_account', account });
    return account;
  }

  /** Logs out the key that `addAccount` gave, and closes its connections. */
  removeAccount(account: string): Promise<void> {
    this.#signers.delete(account);
    return this.#link.change(`account ${account}`, { method: 'remove_account', account });
  }

  /** Replaces who is muted, whom the node authenticates as, or both, also for what is open. */
  async setPolicy(policy: Policy): Promise<void> {
    await this.#link.ask({ method: 'set_policy', policy });
  }

  /** An `Authorization` header (NIP-98) for one request, from the latest account. Send it within a minute. */
  async httpAuth(method: string, url: string | URL, body?: string | BufferSource): Promise<string> {
    const [account, signer] = await this.#account();
    const bytes = typeof body === 'string' ? new TextEncoder().encode(body) : body;
    const digest = bytes ? [...new Uint8Array(await crypto.subtle.digest('SHA-256', bytes))] : null;
    const nonce = [...crypto.getRandomValues(new Uint8Array(16))];
    // As `fetch` puts it on the wire.
    const request = new Request(url, { method });
    const call = { verb: request.method, url: request.url.split('#')[0], account, nonce, digest };
    const template = await this.#link.ask<EventTemplate>({ method: 'http_token', ...call });
    return this.#link.ask({ method: 'http_header', event: await sign(signer, template) });
  }

  status(): Promise<NodeStatus> {
    return this.#link.ask({ method: 'status' });
  }

  /** Dials at once what is backing off, and probes what is open. A page does this by itself. */
  networkUp(): void {
    this.#link.tell({ method: 'network_up' });
  }

  /** Lets publishes end, and stops. It resolves with the unsent events that no database keeps. */
  shutdown(): Promise<OutboxEntry[]> {
    const stop = async (): Promise<OutboxEntry[]> => {
      await Promise.allSettled(this.#publishes);
      const lost = await this.#link.ask<OutboxEntry[]>({ method: 'stop' }).catch(() => []);
      this.#listeners.abort();
      this.#link.close(SHUT_DOWN);
      return lost;
    };
    return (this.#stopping ??= stop());
  }

  #publish(call: Call, signal: AbortSignal | undefined): Promise<PublishReport> {
    const report = this.#link.ask<PublishReport>(call, signal);
    this.#publishes.add(report);
    return report.finally(() => this.#publishes.delete(report));
  }

  /** Connections may die while the page is frozen. Without a database, the events would go with the worker. */
  #listen(hasDatabase: boolean): void {
    const { signal } = this.#listeners;
    const resume = (): void => {
      this.#link.resume();
      this.networkUp();
    };
    globalThis.addEventListener?.('online', () => this.networkUp(), { signal });
    globalThis.document?.addEventListener('resume', resume, { signal });
    if (hasDatabase) globalThis.document?.addEventListener('freeze', () => this.#link.suspend(), { signal });
  }

  /** So that a query which follows asks it. */
  async #waitForAPeer(): Promise<void> {
    const end = performance.now() + DIAL_WAIT;
    while ((await this.status()).peers === 0 && performance.now() < end) {
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
  }

  async #account(): Promise<[string, Signer]> {
    if (this.#signers.size === 0) await this.#loggingIn;
    const latest = [...this.#signers].at(-1);
    if (latest === undefined)
      throw new NodeError({ code: 'signer', message: 'this page has given the node no account' });
    return latest;
  }

  #onNews(news: Message): void {
    if (news.type === 'log') this.#log(news.text);
    if (news.type !== 'sign') return;
    const signer = this.#signers.get(news.account);
    if (signer === undefined) return;
    void sign(signer, news.template)
      .catch((error: unknown) => void this.#log(describe(error)))
      .then((event) => this.#link.tell({ method: 'signed', token: news.token, event: event ?? null }));
  }
}

function sign(signer: Signer, { kind, created_at, tags, content }: EventTemplate): Promise<NostrEvent> {
  return ofSigner(() => signer.signEvent({ kind, created_at, tags, content }));
}

async function ofSigner<T>(ask: () => T | Promise<T>): Promise<T> {
  try {
    return await ask();
  } catch (error) {
    throw new NodeError({ code: 'signer', message: `the signer has failed: ${describe(error)}` });
  }
}
