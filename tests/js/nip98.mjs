// NIP-98 as nostr-tools does it. BODY is JSON, or empty for none.
//
//   nip98.mjs sign METHOD URL BODY            prints a new public key, then its header
//   nip98.mjs verify METHOD URL BODY HEADER   prints the header's author, or fails

import { getToken, unpackEventFromToken, validateEvent } from "nostr-tools/nip98";
import { finalizeEvent, generateSecretKey, getPublicKey } from "nostr-tools/pure";

const [command, method, url, body, header] = process.argv.slice(2);
const payload = body ? JSON.parse(body) : undefined;

if (command === "sign") {
  const key = generateSecretKey();
  console.log(getPublicKey(key));
  console.log(await getToken(url, method, (event) => finalizeEvent(event, key), true, payload));
} else {
  const event = await unpackEventFromToken(header);
  await validateEvent(event, url, method, payload);
  console.log(event.pubkey);
}
