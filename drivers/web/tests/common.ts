import { Mesh, type Action, type Input, type NostrEvent } from 'nostr-sansio';
import { finalizeEvent, generateSecretKey } from 'nostr-tools/pure';

const key = generateSecretKey();

/** Plain data, without the mark that nostr-tools leaves on what it has signed. */
export function note(content: string, kind = 1): NostrEvent {
  return structuredClone(finalizeEvent({ kind, content, tags: [['t', 'test']], created_at: 1_790_000_000 }, key));
}

export function only<Type extends Action['type']>(type: Type, actions: Action[]) {
  return actions.filter((action): action is Extract<Action, { type: Type }> => action.type === type);
}

/** Two meshes on link 1 of each, where each knows the other as `peer`. */
export class Pair {
  readonly meshes = [new Mesh(), new Mesh()];

  constructor(peer: number) {
    const greetings = this.meshes.map((mesh) => mesh.handleInput({ type: 'link_up', link: 1, peer }));
    this.#carry(greetings.flatMap((actions, side) => actions.map((action) => ({ side, action }))));
  }

  /** Returns the actions of both, once no record is left to carry. */
  handle(side: number, input: Input): Action[] {
    return this.#carry(this.meshes[side].handleInput(input).map((action) => ({ side, action })));
  }

  #carry(queue: { side: number; action: Action }[]): Action[] {
    for (const { side: from, action } of queue) {
      if (action.type !== 'send') continue;
      const side = 1 - from;
      const actions = this.meshes[side].handleInput({ type: 'record', link: 1, record: action.record });
      queue.push(...actions.map((action) => ({ side, action })));
    }
    return queue.map(({ action }) => action);
  }
}
