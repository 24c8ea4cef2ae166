// The notes on the page. A stranger's text only ever becomes `textContent`.

import type { FeedStatus, NostrEvent, OutboxEntry } from 'nostr-sansio';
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

/** Without an entry, the post left the outbox earlier. */
export function showProgress(id: string, entry: OutboxEntry | undefined): void {
  const progress = items.get(id)?.querySelector('.progress');
  if (!progress) return;
  const [relay] = entry?.relays ?? [];
  progress.classList.toggle('sent', relay?.isAccepted ?? false);
  if (entry === undefined) progress.textContent = 'No longer waiting to be sent';
  else if (relay?.isAccepted) progress.textContent = `Accepted by ${relay.source}`;
  else if (entry.end === null) progress.textContent = `Saved on this device, and waiting for ${relay?.source}`;
  else progress.textContent = `Only on this device: ${relay?.outcome ?? entry.end}`;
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
