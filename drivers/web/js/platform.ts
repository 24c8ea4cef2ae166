// The node's sockets and its timer. `src/platform.rs` calls these methods.

import { describe } from './error.js';
import type { DatabaseFile } from './file.js';
import { Core } from './generated/core.js';
import type { Start } from './link.js';

const MAX_DOCUMENT_BYTES = 256 << 10;
/** With more unsent, a mesh link is told of its writes only once the socket has caught up. */
const MAX_BUFFERED_BYTES = 256 << 10;
/** A longer one would overflow, and come at once. */
const MAX_TIMEOUT = 2 ** 31 - 1;

export interface Network {
  open(url: string, isPublicOnly: boolean): WebSocket;
  /** Whether `fetch` keeps a name that a stranger has given from private addresses, as a browser's does. */
  mayFetchFromStrangers: boolean;
}

export interface Pages {
  /** The page that the node ends with. */
  owner: number;
  post(page: number, message: string): void;
  share(settings: string): void;
  onStop(failure?: string): void;
}

export class Platform {
  readonly #network: Network;
  readonly #pages: Pages;
  readonly #relays = new Map<bigint, WebSocket>();
  readonly #peers = new Map<bigint, WebSocket>();
  readonly #fetches = new AbortController();
  #core: Core | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(network: Network, { settings, shared }: Start, file: DatabaseFile | undefined, pages: Pages) {
    this.#network = network;
    this.#pages = pages;
    this.#core = new Core(this, pages.owner, settings, shared, file, crypto.getRandomValues(new Uint8Array(160)));
  }

  call(page: number, call: number, json: string): void {
    this.#run((core) => core.call(page, call, json));
  }

  close(): void {
    this.#core = undefined;
    clearTimeout(this.#timer);
    this.#fetches.abort();
    for (const sockets of [this.#relays, this.#peers]) for (const link of sockets.keys()) close(sockets, link);
  }

  connectRelay(link: bigint, url: string, isPublicOnly: boolean): void {
    const socket = this.#open(this.#relays, link, url, isPublicOnly, (core) => core.on_relay_close(link));
    if (socket === undefined) return;
    socket.onopen = () => this.#run((core) => core.on_relay_open(link));
    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) =>
      this.#run((core) =>
        core.on_relay_message(link, typeof data === 'string' ? data : new TextDecoder().decode(data)),
      );
  }

  sendToRelay(link: bigint, message: string): void {
    this.#relays.get(link)?.send(message);
  }

  closeRelay(link: bigint): void {
    close(this.#relays, link);
  }

  fetchInformation(relay: bigint, url: string, isPublicOnly: boolean, timeout: number): void {
    if (isPublicOnly && !this.#network.mayFetchFromStrangers) return;
    download(url, AbortSignal.any([this.#fetches.signal, AbortSignal.timeout(timeout)])).then(
      (document) => this.#run((core) => core.on_information(relay, document)),
      // Many relays have none, and the node does without.
      () => {},
    );
  }

  connectPeer(link: bigint, url: string): void {
    const socket = this.#open(this.#peers, link, url, false, (core, error) => core.on_peer_close(link, error));
    if (socket === undefined) return;
    socket.onopen = () => this.#run((core) => core.on_peer_open(link, url));
    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) =>
      this.#run((core) =>
        typeof data === 'string'
          ? core.on_peer_close(link, 'it speaks text, as a relay does')
          : core.on_peer_bytes(link, new Uint8Array(data)),
      );
  }

  writeToPeer(link: bigint, bytes: Uint8Array<ArrayBuffer>): void {
    this.#peers.get(link)?.send(bytes);
    // A WebSocket has no event for having room again.
    const report = (): void => {
      const buffered = this.#peers.get(link)?.bufferedAmount ?? 0;
      if (buffered > MAX_BUFFERED_BYTES) setTimeout(report, 20);
      else this.#run((core) => core.on_peer_written(link, bytes.length));
    };
    queueMicrotask(report);
  }

  closePeer(link: bigint): void {
    close(this.#peers, link);
  }

  post(page: number, message: string): void {
    this.#pages.post(page, message);
  }

  share(settings: string): void {
    this.#pages.share(settings);
  }

  wakeIn(milliseconds: number): void {
    clearTimeout(this.#timer);
    if (this.#core === undefined) return;
    this.#timer = setTimeout(() => this.#run((core) => core.tick()), Math.min(Math.ceil(milliseconds), MAX_TIMEOUT));
  }

  stopped(): void {
    this.close();
    queueMicrotask(() => this.#pages.onStop());
  }

  #open(
    sockets: Map<bigint, WebSocket>,
    link: bigint,
    url: string,
    isPublicOnly: boolean,
    onClose: (core: Core, error?: string) => void,
  ): WebSocket | undefined {
    try {
      const socket = this.#network.open(url, isPublicOnly);
      socket.binaryType = 'arraybuffer';
      // A `close` follows.
      socket.onerror = () => {};
      socket.onclose = () => {
        sockets.delete(link);
        this.#run((core) => onClose(core));
      };
      sockets.set(link, socket);
      return socket;
    } catch (error) {
      // A page on HTTPS may not open `ws://`.
      queueMicrotask(() => this.#run((core) => onClose(core, describe(error))));
      return undefined;
    }
  }

  /** After a panic the node's state cannot be trusted, so it ends. */
  #run(step: (core: Core) => void): void {
    try {
      if (this.#core !== undefined) step(this.#core);
    } catch (error) {
      this.close();
      this.#pages.onStop(`the node has crashed: ${describe(error)}`);
    }
  }
}

function close(sockets: Map<bigint, WebSocket>, link: bigint): void {
  const socket = sockets.get(link);
  if (socket === undefined) return;
  sockets.delete(link);
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.close();
}

async function download(url: string, signal: AbortSignal): Promise<Uint8Array> {
  const headers = { accept: 'application/nostr+json' };
  const response = await fetch(url, { headers, signal, credentials: 'omit', redirect: 'error' });
  if (!response.ok) throw new Error(response.statusText);
  let size = 0;
  const limit = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, stream) {
      size += chunk.length;
      if (size > MAX_DOCUMENT_BYTES) throw new Error('it is too large');
      stream.enqueue(chunk);
    },
  });
  return new Uint8Array(await new Response(response.body?.pipeThrough(limit)).arrayBuffer());
}
