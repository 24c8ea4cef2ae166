// The notes on the page. A stranger's text only ever becomes `textContent`.

import type { FeedStatus, NostrEvent, SourceOutcome } from 'nostr-sansio';
import { npubEncode } from 'nostr-tools/nip19';

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short' });
const list = element('notes');
const items = new Map<string, HTMLElement>();

export function element<T extends HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

export function addNote(note: NostrEvent, isOwn: boolean): void {
  const item = element<HTMLTemplateElement>('note').content.firstElementChild!.cloneNode(true) as HTMLElement;
  item.querySelector('.author')!.textContent = isOwn ? 'You' : `${npubEncode(note.pubkey).slice(0, 14)}…`;
  item.querySelector('time')!.textContent = dates.format(note.created_at * 1e3);
  item.querySelector('.text')!.textContent = note.content;
  item.dataset.date = `${note.created_at}`;
  const older = [...list.children].find((other) => Number((other as HTMLElement).dataset.date) <= note.created_at);
  list.insertBefore(item, older ?? null);
  items.set(note.id, item);
}

export function removeNote(id: string): void {
  items.get(id)?.remove();
  items.delete(id);
}

/** The outbox forgets a post once it is sent, so the page remembers. */
export function showOutcome(id: string, sources: SourceOutcome[]): void {
  const relay = sources.find(({ source, outcome }) => source !== 'store' && outcome !== 'queued');
  if (relay === undefined) return;
  localStorage.setItem(
    id,
    relay.isAccepted ? `Accepted by ${relay.source}` : `Not taken by ${relay.source}: ${relay.outcome}`,
  );
  showProgress(id);
}

export function showProgress(id: string): void {
  const progress = items.get(id)?.querySelector('.progress');
  if (!progress) return;
  progress.textContent = localStorage.getItem(id) ?? 'Saved on this device, and waiting for the relay';
  progress.classList.toggle('sent', progress.textContent.startsWith('Accepted'));
}

export function showStanding({ overall, wholeSince, missing }: FeedStatus): void {
  let summary = overall === 'unreported' ? 'Catching up…' : 'Notes may be missing';
  if (overall === 'active') {
    summary = wholeSince ? `No note is missing since ${dates.format(wholeSince * 1e3)}` : 'No note is missing';
  }
  element('summary').textContent = summary;
  element('standing').classList.toggle('whole', overall === 'active');
  element('reasons').replaceChildren(
    ...missing.map((textContent) => Object.assign(document.createElement('li'), { textContent })),
  );
  element('more').hidden = wholeSince === 0 || items.size === 0;
}

// Another tab may be the one that has heard.
addEventListener('storage', ({ key }) => key !== null && showProgress(key));
