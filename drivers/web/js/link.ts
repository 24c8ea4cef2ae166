// A page's way to the node, which may move to another page's worker at any time.

import { NodeError } from './error.js';
import type { Call, Message } from './generated/core.js';

export interface Start {
  settings: string;
  database: string | undefined;
}

export interface Envelope {
  /** One that was meant for an earlier leader is ignored, since the page sends it again. */
  leader: number;
  call: number;
  json: string;
}

export type Notice = { leader: number } | { message: string } | { failed: string };

interface Port {
  send(envelope: Envelope): void;
  close(): void;
}

type Launcher = (start: Start, onNotice: (notice: Notice) => void) => Port;

let launch: Launcher;

export function setLauncher(launcher: Launcher): void {
  launch = launcher;
}

interface Open {
  call: Call;
  json: string;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

export class Link {
  readonly #port: Port;
  readonly #onNews: (message: Message) => void;
  readonly #open = new Map<number, Open>();
  /** What a new leader has to be told first, each under a name that a later call can replace. */
  readonly #standing = new Map<string, string>();
  #leader: number | undefined;
  #lastCall = 0;
  #end: NodeError | undefined;

  constructor(start: Start, onNews: (message: Message) => void) {
    this.#onNews = onNews;
    this.#port = launch(start, (notice) => this.#onNotice(notice));
  }

  /** Returns the call's number, and its reply. */
  start<T>(call: Call, signal?: AbortSignal): [number, Promise<T>] {
    const number = ++this.#lastCall;
    const abort = (): void => this.cancel(number, signal?.reason);
    const reply = new Promise<T>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#end !== undefined) throw this.#end;
      const json = JSON.stringify(call);
      this.#open.set(number, { call, json, resolve: (value) => resolve(value as T), reject });
      signal?.addEventListener('abort', abort);
      this.#send(number, json);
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

  /** Makes a change that holds under every later leader too. */
  async change(name: string, call: Call): Promise<void> {
    await this.ask(call);
    this.#standing.delete(name);
    this.#standing.set(name, JSON.stringify(call));
  }

  /** Changes what an open call will be sent as to the next leader. */
  amend(number: number, call: Call): void {
    const open = this.#open.get(number);
    if (open !== undefined) open.json = JSON.stringify(call);
  }

  cancel(number: number, reason: unknown): void {
    this.#take(number)?.reject(reason);
    this.tell({ method: 'cancel', call: number });
  }

  close(end: NodeError): void {
    this.#end ??= end;
    this.#port.close();
    for (const number of this.#open.keys()) this.#take(number)?.reject(this.#end);
  }

  #send(call: number, json: string): void {
    if (this.#leader !== undefined && this.#end === undefined) this.#port.send({ leader: this.#leader, call, json });
  }

  #take(number: number): Open | undefined {
    const open = this.#open.get(number);
    this.#open.delete(number);
    return open;
  }

  #onNotice(notice: Notice): void {
    if ('failed' in notice) {
      this.close(new NodeError({ code: this.#leader === undefined ? 'start' : 'stopped', message: notice.failed }));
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
    const isFirst = this.#leader === undefined;
    this.#leader = leader;
    for (const json of this.#standing.values()) this.#send(0, json);
    for (const [number, { call, json }] of this.#open) {
      // To do one of these twice might pay twice, or add to a list twice.
      if (isFirst || (call.method !== 'request' && call.method !== 'edit')) this.#send(number, json);
      else
        this.#take(number)?.reject(
          new NodeError({ code: 'interrupted', message: 'the page that ran the node has closed' }),
        );
    }
  }
}
