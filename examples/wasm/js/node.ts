// Node's entry point, which loads the WebAssembly from disk at once.

import { readFileSync } from 'node:fs';

import { initSync } from './generated/core.js';

initSync({ module: readFileSync(new URL('./generated/core_bg.wasm', import.meta.url)) });

export * from './index.js';
