// Stock nostr-tools clients at two gateways.
//
//   gateway.mjs FROM_URL TO_URL
//
// Prints the IDs that it published at the first, those that a subscriber at the second was sent,
// those that a later client found there, and the second's NIP-11 name.

import { fetchRelayInformation } from "nostr-tools/nip11";
import { finalizeEvent, generateSecretKey } from "nostr-tools/pure";
import { Relay, useWebSocketImplementation } from "nostr-tools/relay";
import WebSocket from "ws";

useWebSocketImplementation(WebSocket);
const [from, to] = process.argv.slice(2);
const patience = 100_000;

/** Resolves at EOSE with the list of IDs so far, which goes on growing. */
async function subscribe(url, onevent = () => {}) {
  const [relay, ids] = [await Relay.connect(url), []];
  const record = (event) => onevent(ids.push(event.id));
  await new Promise((oneose) => {
    relay.subscribe([{ kinds: [1] }], { onevent: record, oneose, eoseTimeout: patience });
  });
  return ids;
}

let arrived;
const live = await subscribe(to, () => arrived());
const [writer, key, published] = [await Relay.connect(from), generateSecretKey(), []];
writer.publishTimeout = patience;
// The second event would come after any repeat of the first.
for (const age of [0, 1]) {
  const created_at = 1_790_000_000 - age;
  const event = finalizeEvent({ kind: 1, created_at, tags: [], content: "gm ☀\u0001" }, key);
  await Promise.all([new Promise((resolve) => (arrived = resolve)), writer.publish(event)]);
  published.push(event.id);
}
const later = await subscribe(to);

for (const ids of [published, live, later]) console.log(ids.join(" "));
console.log((await fetchRelayInformation(to)).name);
process.exit(0);
