// A page's way to the node, which may move to another page's worker at any time.

import { NodeError } from './error.js';
import type { Call, Message } from './generated/core.js';

export interface Start {
  settings: string;
  database: string | undefined;
  /** What the last leader has shared. */
  shared?: string;
}

export interface Envelope {
  /** One that was meant for an earlier leader is ignored, since the page sends it again. */
  leader: number;
  call: number;
  json: string;
}

export type Notice = { leader: number } | { message: string } | { shared: string } | { failed: string };

interface Port {
  send(envelope: Envelope): void;
  close(): void;
}

type Launcher = (start: Start, onNotice: (notice: Notice) => void) => Port;

let launch: Launcher;

/** Each node gets a worker of its own. */
export function launchInWorkers(create: () => Worker): void {
  setLauncher((start, onNotice) => {
    const worker = create();
    worker.onmessage = ({ data }: MessageEvent<Notice>) => onNotice(data);
    worker.onerror = ({ message }) => onNotice({ failed: message || 'the worker could not be loaded' });
    worker.postMessage(start);
    return { send: (envelope) => worker.postMessage(envelope), close: () => worker.terminate() };
  });
}

export function setLauncher(launcher: Launcher): void {
  launch = launcher;
}

interface Open {
  /** What to send a leader. It is `undefined` once that must not be sent again. */
  json: (() => string) | undefined;
  isOnce: boolean;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

export class Link {
  readonly #start: Start;
  #port: Port | undefined;
  readonly #onNews: (message: Message) => void;
  readonly #open = new Map<number, Open>();
  /** What a new leader has to be told first, each under a name that a later call can replace. */
  readonly #standing = new Map<string, string>();
  #leader: number | undefined;
  #lastCall = 0;
  #end: NodeError | undefined;

  constructor(start: Start, onNews: (message: Message) => void) {
    this.#onNews = onNews;
    this.#start = start;
    this.resume();
  }

  /** Ends the worker, which would keep the database from other pages while this one is frozen. */
  suspend(): void {
    this.#port?.close();
    this.#port = this.#leader = undefined;
  }

  resume(): void {
    if (this.#end === undefined) this.#port ??= launch(this.#start, (notice) => this.#onNotice(notice));
  }

  /** Returns the call's number, and its reply. A later leader is sent what `again` gives, or else the same. */
  start<T>(call: Call, signal?: AbortSignal, again?: () => Call): [number, Promise<T>] {
    const number = ++this.#lastCall;
    const abort = (): void => this.cancel(number, signal?.reason);
    const reply = new Promise<T>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#end !== undefined) throw this.#end;
      const text = JSON.stringify(call, refuseNaN);
      const json = again ? () => JSON.stringify(again()) : () => text;
      // To do one of these twice might pay twice, or add to a list twice.
      const isOnce = call.method === 'request' || call.method === 'edit';
      const open = { json, isOnce, resolve: (value: unknown) => resolve(value as T), reject };
      this.#open.set(number, open);
      signal?.addEventListener('abort', abort);
      this.#sendOpen(number, open);
    });
    return [number, reply.finally(() => signal?.removeEventListener('abort', abort))];
  }

  ask<T>(call: Call, signal?: AbortSignal): Promise<T> {
    return this.start<T>(call, signal)[1];
  }

  /** For a call that cannot fail, or whose loss with a leader does no harm. */
  tell(call: Call): void {
    this.#send(0, JSON.stringify(call));
  }

  /** Tells this leader something of this page, and every later one what `standing` says. */
  async change(name: string, call: Call, standing = call): Promise<void> {
    await this.ask(call);
    this.#standing.delete(name);
    this.#standing.set(name, JSON.stringify(standing));
  }

  cancel(number: number, reason: unknown): void {
    this.#take(number)?.reject(reason);
    this.tell({ method: 'cancel', call: number });
  }

  close(end: NodeError): void {
    this.#end ??= end;
    this.suspend();
    for (const number of this.#open.keys()) this.#take(number)?.reject(this.#end);
  }

  #send(call: number, json: string): void {
    if (this.#leader !== undefined) this.#port?.send({ leader: this.#leader, call, json });
  }

  #sendOpen(number: number, open: Open): void {
    if (open.json === undefined) {
      this.#take(number)?.reject(new NodeError({ code: 'interrupted', message: 'the node has moved to another page' }));
    } else if (this.#leader !== undefined) {
      this.#send(number, open.json());
      if (open.isOnce) open.json = undefined;
    }
  }

  #take(number: number): Open | undefined {
    const open = this.#open.get(number);
    this.#open.delete(number);
    return open;
  }

  #onNotice(notice: Notice): void {
    if ('failed' in notice) {
      this.close(new NodeError({ code: 'stopped', message: notice.failed }));
    } else if ('shared' in notice) {
      this.#start.shared = notice.shared;
    } else if ('leader' in notice) {
      if (notice.leader !== this.#leader) this.#follow(notice.leader);
    } else {
      const message = JSON.parse(notice.message) as Message;
      if (message.type === 'reply') this.#take(message.call)?.resolve(message.value);
      else if (message.type === 'error') this.#take(message.call)?.reject(new NodeError(message.error));
      else this.#onNews(message);
    }
  }

  #follow(leader: number): void {
    this.#leader = leader;
    for (const json of this.#standing.values()) this.#send(0, json);
    for (const [number, open] of this.#open) this.#sendOpen(number, open);
  }
}

/** JSON would make it `null`, and a filter would then match more than was meant. */
function refuseNaN(name: string, value: unknown): unknown {
  if (typeof value !== 'number' || Number.isFinite(value)) return value;
  throw new NodeError({ code: 'invalid', message: `\`${name}\` is ${value}` });
}
