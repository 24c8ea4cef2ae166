// The entry point under a development server. Vite's moves this file, so the others are named by their package.

import { init as load } from './api.js';
import { launchInWorkers } from './link.js';

launchInWorkers(() => new Worker(new URL('nostr-sansio/worker.js', import.meta.url), { type: 'module' }));

export * from './api.js';

export function init(source?: string | URL): Promise<void> {
  return load(source ?? new URL('nostr-sansio/core.wasm', import.meta.url));
}
