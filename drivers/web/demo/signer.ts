import type { Signer } from 'nostr-sansio';
import { finalizeEvent, generateSecretKey, getPublicKey } from 'nostr-tools/pure';
import { bytesToHex, hexToBytes } from 'nostr-tools/utils';

/** A key that is made up for this demo. A real app would use `window.nostr`. */
export function demoSigner(): Signer {
  const hex = localStorage.getItem('key') ?? bytesToHex(generateSecretKey());
  localStorage.setItem('key', hex);
  const secret = hexToBytes(hex);
  return { getPublicKey: () => getPublicKey(secret), signEvent: (template) => finalizeEvent(template, secret) };
}
