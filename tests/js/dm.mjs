// One side of a NIP-17 conversation, with nostr-tools. Inboxes are looked up at INDEX.
//
//   dm.mjs INDEX SECRET list INBOX     says where its inbox is
//   dm.mjs INDEX SECRET send KEY TEXT  wraps one message twice, and sends both
//   dm.mjs INDEX SECRET read COUNT     prints so many messages, each with its sender

import { unwrapEvent } from "nostr-tools/nip17";
import { createRumor, createSeal, createWrap } from "nostr-tools/nip59";
import { SimplePool, useWebSocketImplementation } from "nostr-tools/pool";
import { finalizeEvent, getPublicKey } from "nostr-tools/pure";
import { hexToBytes } from "nostr-tools/utils";
import WebSocket from "ws";

useWebSocketImplementation(WebSocket);
const [index, hex, command, ...args] = process.argv.slice(2);
const [pool, secret] = [new SimplePool(), hexToBytes(hex)];

/** Gives each matching event to `take`, until that returns true. */
function until(relays, filter, take) {
  const onauth = async (template) => finalizeEvent(template, secret);
  return new Promise((resolve) => {
    pool.subscribe(relays, filter, { onauth, onevent: (event) => take(event) && resolve(event) });
  });
}

async function inboxes(key) {
  const list = await until([index], { kinds: [10050], authors: [key] }, () => true);
  return list.tags.filter(([name]) => name === "relay").map(([, url]) => url);
}

if (command === "list") {
  const created_at = Math.floor(Date.now() / 1000);
  const list = { kind: 10050, created_at, tags: [["relay", args[0]]], content: "" };
  await Promise.all(pool.publish([index], finalizeEvent(list, secret)));
} else if (command === "send") {
  const [key, content] = args;
  const rumor = createRumor({ kind: 14, tags: [["p", key]], content }, secret);
  const wraps = [0, 1].map(() => createWrap(createSeal(rumor, secret, key), key));
  const relays = await inboxes(key);
  await Promise.all(wraps.flatMap((wrap) => pool.publish(relays, wrap)));
} else {
  const me = getPublicKey(secret);
  let left = Number(args[0]);
  await until(await inboxes(me), { kinds: [1059], "#p": [me] }, (wrap) => {
    const { pubkey, content } = unwrapEvent(wrap, secret);
    console.log(pubkey, content);
    return --left === 0;
  });
}
process.exit(0);
