import type { ErrorCode, PublishReport } from './generated/core.js';
import type { NostrEvent } from './values.js';

/** Why a call has failed. What went wrong at only some sources is in a call's report instead. */
export class NodeError extends Error {
  override readonly name = 'NodeError';
  /**
   * Beside the node's own codes, `start` is a node that could not start, `stopped` one that has ended, and
   * `signer` a signer that has failed. After `interrupted`, it is not known whether the call had its effect.
   */
  readonly code: ErrorCode | 'start' | 'stopped' | 'signer' | 'interrupted';
  /** For `not_published` and `no_reply`, what became of the event at each source. */
  readonly report?: PublishReport;
  /** For `outdated`, the newest version. */
  readonly newer?: NostrEvent;

  constructor(failure: Pick<NodeError, 'code' | 'message' | 'report' | 'newer'>) {
    super(failure.message);
    this.code = failure.code;
    this.report = failure.report;
    this.newer = failure.newer;
  }
}

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
