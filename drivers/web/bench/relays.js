// Five plain NIP-01 relays on loopback. Each note is at three of them.

import { once } from 'node:events';

import { matchFilter } from 'nostr-tools/filter';
import { finalizeEvent, generateSecretKey, setNostrWasm } from 'nostr-tools/wasm';
import { initNostrWasm } from 'nostr-wasm';
import { WebSocketServer } from 'ws';

export async function startRelays(count) {
  setNostrWasm(await initNostrWasm());
  const keys = Array.from({ length: 199 }, () => generateSecretKey());
  const newest = Math.floor(Date.now() / 1e3) - 7_200;
  const notes = Array.from({ length: count }, (_, n) => {
    const content = `note ${n} ${'some words '.repeat(n % 30)}`;
    const tags = n % 2 === 0 ? [] : [['t', `topic${n % 50}`]];
    const event = finalizeEvent({ kind: 1, created_at: newest - 10 * n, tags, content }, keys[n % keys.length]);
    return { event, json: JSON.stringify(event) };
  });
  return Promise.all([0, 1, 2, 3, 4].map((relay) => serve(notes.filter((_, n) => (n + relay) % 5 < 3))));
}

async function serve(notes) {
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0 });
  server.on('connection', (socket) =>
    socket.on('message', (message) => {
      const [type, id, ...filters] = JSON.parse(message);
      if (type === 'CLOSE') return;
      if (type !== 'REQ') return socket.send('["NOTICE","unknown command"]');
      for (const filter of filters) {
        const matches = notes.filter(({ event }) => matchFilter(filter, event)).slice(0, filter.limit);
        for (const { json } of matches) socket.send(`["EVENT",${JSON.stringify(id)},${json}]`);
      }
      socket.send(JSON.stringify(['EOSE', id]));
    }),
  );
  await once(server, 'listening');
  return `ws://127.0.0.1:${server.address().port}`;
}
