// A page's worker. Of those that share a database, the one with its lock runs the node, and the others
// pass their pages' calls to it. When it ends, the next takes over.

import { describe } from './error.js';
import { DatabaseFile } from './file.js';
import load from './generated/core.js';
import type { Envelope, Notice, Start } from './link.js';
import { Platform, type Network } from './platform.js';

const network: Network = { open: (url) => new WebSocket(url), mayFetchFromStrangers: true };
/** The number of this worker and its page. */
const [own] = crypto.getRandomValues(new Uint32Array(1));
const forever = new Promise<never>(() => {});

let platform: Platform | undefined;
let toLeader: BroadcastChannel | undefined;

self.onmessage = ({ data: start }: MessageEvent<Start>) => {
  self.onmessage = ({ data: envelope }: MessageEvent<Envelope>) => {
    if (envelope.leader === own) platform?.call(own, envelope.call, envelope.json);
    else toLeader?.postMessage({ page: own, envelope });
  };
  const running = start.database === undefined ? run(start) : share(start, start.database);
  running.catch((error: unknown) => notify({ failed: describe(error) }));
};

function notify(notice: Notice): void {
  self.postMessage(notice);
}

/** Resolves once the node runs. `others` takes what is for another page, or without a page for all. */
async function run(start: Start, file?: DatabaseFile, others?: (notice: Notice, page?: number) => void): Promise<void> {
  await load({ module_or_path: new URL('./generated/core_bg.wasm', import.meta.url) });
  platform = new Platform(network, start, file, {
    owner: own,
    post: (page, message) => (page === own ? notify({ message }) : others?.({ message }, page)),
    share(shared) {
      others?.({ shared });
      notify({ shared });
    },
    onStop(failed) {
      file?.close();
      if (failed !== undefined) notify({ failed });
    },
  });
  notify({ leader: own });
}

async function share(start: Start, database: string): Promise<void> {
  if (!self.isSecureContext) throw new Error('`database` needs a page on HTTPS or on localhost');
  const name = (part: string | number): string => JSON.stringify(['nostr-sansio', database, part]);
  // The leader learns from this lock that the page has gone.
  await new Promise((resolve) => void navigator.locks.request(name(own), () => (resolve(null), forever)));
  const inbox = new BroadcastChannel(name(own));
  const everyone = new BroadcastChannel(name('everyone'));
  inbox.onmessage = everyone.onmessage = ({ data }: MessageEvent<Notice>) => {
    if ('shared' in data) start.shared = data.shared;
    notify(data);
  };
  toLeader = new BroadcastChannel(name('leader'));
  toLeader.postMessage({ page: own });

  await navigator.locks.request(name('leader'), async () => {
    const followers = new Map<number, BroadcastChannel>();
    await run(start, await DatabaseFile.open(database), (notice, page) =>
      (page === undefined ? everyone : followers.get(page))?.postMessage(notice),
    );
    new BroadcastChannel(name('leader')).onmessage = ({
      data,
    }: MessageEvent<{ page: number; envelope?: Envelope }>) => {
      const { page, envelope } = data;
      if (page === own) return;
      if (!followers.has(page)) {
        followers.set(page, new BroadcastChannel(name(page)));
        void navigator.locks.request(name(page), () => {
          platform?.call(page, 0, JSON.stringify({ method: 'leave' }));
          followers.get(page)?.close();
          followers.delete(page);
        });
      }
      if (envelope === undefined) followers.get(page)?.postMessage({ leader: own });
      else if (envelope.leader === own) platform?.call(page, envelope.call, envelope.json);
    };
    everyone.postMessage({ leader: own });
    await forever;
  });
}
