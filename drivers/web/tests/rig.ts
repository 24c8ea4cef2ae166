// Gateways, a built app, and real Chromium, all on loopback.

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { TestContext } from 'node:test';

import type { NostrEvent, Signer } from 'nostr-sansio';
import { finalizeEvent, generateSecretKey, getPublicKey } from 'nostr-tools/pure';
import { chromium, type BrowserContext } from 'playwright-core';

const scratch = mkdtempSync(join(tmpdir(), 'nostr-sansio-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));

export function folder(): string {
  return mkdtempSync(`${scratch}/`);
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** Runs an example until the test ends, and returns what it logs after `text`. */
export async function example(t: TestContext, name: string, args: string[], text: string): Promise<string> {
  const child = spawn(join(process.env.EXAMPLES!, name), args, { stdio: ['ignore', 'ignore', 'pipe'] });
  t.after(() => child.kill());
  const lines = createInterface(child.stderr);
  return new Promise((resolve, reject) => {
    lines.on('line', (line) => line.includes(text) && resolve(line.split(text)[1]));
    child.on('exit', () => reject(new Error(`${name} has ended`)));
  });
}

export function gateway(t: TestContext, port = 0): Promise<string> {
  return example(t, 'gateway', ['--listen', `${port}`], 'listening on ');
}

/** A browser of its own, whose storage is on disk. */
export async function browser(t: TestContext, profile = folder()): Promise<BrowserContext> {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  const context = await chromium.launchPersistentContext(profile, {
    executablePath,
    args: ['--disable-gpu', '--disable-quic'],
  });
  context.setDefaultTimeout(120_000);
  t.after(() => context.close());
  return context;
}

export class Person implements Signer {
  readonly secret = generateSecretKey();
  readonly key = getPublicKey(this.secret);

  getPublicKey = () => this.key;
  signEvent: Signer['signEvent'] = (template) => finalizeEvent(template, this.secret);

  /** Plain data, from `age` seconds ago. */
  event(content: string, { kind = 1, age = 0, tags = [] as string[][] } = {}): NostrEvent {
    const created_at = Math.floor(Date.now() / 1e3) - age;
    return structuredClone(finalizeEvent({ kind, content, tags, created_at }, this.secret));
  }
}
