// serve.js RELAY PORT: builds the page for a relay, and serves it on loopback.

import { appendFileSync, readdirSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

import { build, preview } from 'vite';

const [relay, port] = process.argv.slice(2);
const root = fileURLToPath(new URL('.', import.meta.url));
process.env.VITE_RELAY = relay;
await build({ root, logLevel: 'error' });
const files = JSON.stringify(['./', ...readdirSync(`${root}dist/assets`).map((name) => `./assets/${name}`)]);
writeFileSync(`${root}dist/files.json`, files);
// A browser installs the service worker again only if its text has changed.
appendFileSync(`${root}dist/offline.js`, `// ${files}\n`);
const server = await preview({ root, preview: { host: '127.0.0.1', port: Number(port), strictPort: true } });
console.error(`open ${server.resolvedUrls.local[0]}`);
