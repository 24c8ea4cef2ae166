// A timeline and a composer that work offline.

import { Node, type NostrEvent } from 'nostr-sansio';

import { demoSigner } from './signer.js';
import { addNote, element, removeNote, showOutcome, showProgress, showStanding } from './timeline.js';

const PAGE = 20;
const signer = demoSigner();
const [form, text] = [element<HTMLFormElement>('composer'), element<HTMLTextAreaElement>('text')];
const starting = Node.start({ relays: [import.meta.env.VITE_RELAY], database: 'demo', signer });

function showError(error: unknown): void {
  element('error').textContent = error instanceof Error ? error.message : String(error);
}

async function post(content: string): Promise<void> {
  const note = await signer.signEvent({ kind: 1, created_at: Math.floor(Date.now() / 1e3), tags: [], content });
  showOutcome(note.id, (await (await starting).publish(note)).sources);
}

async function followProgress(node: Node, { id }: NostrEvent): Promise<void> {
  showProgress(id);
  const entry = await node.sent(id);
  if (entry !== null) showOutcome(id, entry.relays);
}

async function followTimeline(node: Node): Promise<void> {
  const [me, timeline] = [await signer.getPublicKey(), node.subscribe([{ kinds: [1], limit: PAGE }])];
  element('more').onclick = () => timeline.loadMore(PAGE).catch(showError);
  for await (const update of timeline) {
    if (update.type === 'event') {
      addNote(update.event, update.event.pubkey === me);
      if (update.event.pubkey === me) followProgress(node, update.event).catch(showError);
    } else if (update.type === 'removed') {
      removeNote(update.id);
    } else {
      const status = await timeline.status();
      if (status !== null) showStanding(status);
    }
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  const content = text.value;
  if (content.trim() === '') return;
  form.reset();
  showError('');
  text.focus();
  post(content).catch((error: unknown) => {
    text.value ||= content;
    showError(error);
  });
};
text.onkeydown = ({ key, ctrlKey, metaKey }) => {
  if (key === 'Enter' && (ctrlKey || metaKey)) form.requestSubmit();
};
starting.then(followTimeline).catch(showError);
navigator.serviceWorker.register('./offline.js').catch(showError);
