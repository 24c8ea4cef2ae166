// All that the package exports in a page and in Node.js alike.

/// <reference lib="esnext.disposable" preserve="true" />

import load from './generated/core.js';

export type {
  AuthRule,
  CountReport,
  FeedStatus,
  Lookup,
  NodeStatus,
  OutboxEntry,
  Policy,
  PublishReport,
  QueryReport,
  Settings,
  SourceOutcome,
  SyncReport,
  Update,
} from './generated/core.js';
export type * from './generated/types.js';
export type * from './values.js';
export { NodeError } from './error.js';
export { Mesh, RecordReader, frame } from './mesh.js';
export { Node, type Abortable, type NodeOptions, type ReadOptions } from './node.js';
export type { Subscription } from './subscription.js';

/**
 * Fetches the WebAssembly, by default from beside this file. A page has to await it once before it
 * uses a `Mesh`. A `Node` does not need it, and in Node.js importing the package has done it already.
 */
export async function init(source?: string | URL): Promise<void> {
  await load({ module_or_path: source ?? new URL('./generated/core_bg.wasm', import.meta.url) });
}
