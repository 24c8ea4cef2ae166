// The entry point for Node.js, where the node runs on the caller's thread.

import { lookup } from 'node:dns';
import { readFileSync } from 'node:fs';
import type { LookupFunction } from 'node:net';

import { WebSocket as NodeSocket } from 'ws';

import { initSync, is_public } from './generated/core.js';
import { setLauncher, type Notice } from './link.js';
import { Platform, type Network } from './platform.js';

initSync({ module: readFileSync(new URL('./generated/core_bg.wasm', import.meta.url)) });

/** A stranger's name must not lead to a private address, so what is checked is what is dialled. */
const lookUpPublic: LookupFunction = (name, options, done) => {
  lookup(name, { ...options, all: true }, (error, found) => {
    const open = found?.filter(({ address }) => is_public(address)) ?? [];
    if (open.length === 0) return done(error ?? new Error('it has no public address'), []);
    return options.all ? done(null, open) : done(null, open[0].address, open[0].family);
  });
};

const network: Network = {
  open: (url, isPublicOnly) =>
    new NodeSocket(url, {
      maxPayload: 16 << 20,
      ...(isPublicOnly && { lookup: lookUpPublic }),
    }) as unknown as WebSocket,
  mayFetchFromStrangers: false,
};

setLauncher((start, onNotice) => {
  if (start.database !== undefined)
    throw new Error('`database` needs a browser. In Node.js, events are kept in memory.');
  const notify = (notice: Notice) => queueMicrotask(() => onNotice(notice));
  const platform = new Platform(network, start, undefined, {
    owner: 1,
    post: (_, message) => notify({ message }),
    share: () => {},
    onStop: (failed) => failed !== undefined && notify({ failed }),
  });
  notify({ leader: 1 });
  return { send: ({ call, json }) => platform.call(1, call, json), close: () => platform.close() };
});

export * from './api.js';
