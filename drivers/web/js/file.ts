// The database's file in the origin private file system. Only a worker can open it like this.

interface SyncHandle {
  getSize(): number;
  read(bytes: Uint8Array, options: { at: number }): number;
  write(bytes: Uint8Array, options: { at: number }): number;
  truncate(size: number): void;
  flush(): void;
  close(): void;
}

/** A worker that has just ended may hold on to the file for a moment. */
const MAX_TRIES = 200;

export class DatabaseFile {
  readonly #handle: SyncHandle;

  private constructor(handle: SyncHandle) {
    this.#handle = handle;
  }

  static async open(name: string): Promise<DatabaseFile> {
    const folder = await (await navigator.storage.getDirectory()).getDirectoryHandle('nostr-sansio', { create: true });
    const file = await folder.getFileHandle(`${encodeURIComponent(name)}.redb`, { create: true });
    for (let tries = 1; ; tries++) {
      try {
        return new DatabaseFile(
          await (file as unknown as { createSyncAccessHandle(): Promise<SyncHandle> }).createSyncAccessHandle(),
        );
      } catch (error) {
        if ((error as DOMException).name !== 'NoModificationAllowedError' || tries === MAX_TRIES) throw error;
        await new Promise((resolve) => setTimeout(resolve, 25));
      }
    }
  }

  size(): number {
    return this.#handle.getSize();
  }

  read(at: number, bytes: Uint8Array): void {
    if (this.#handle.read(bytes, { at }) !== bytes.length) throw new Error('the file is cut short');
  }

  write(at: number, bytes: Uint8Array): void {
    if (this.#handle.write(bytes, { at }) !== bytes.length) throw new DOMException('', 'QuotaExceededError');
  }

  resize(size: number): void {
    this.#handle.truncate(size);
  }

  flush(): void {
    this.#handle.flush();
  }

  close(): void {
    this.#handle.close();
  }
}
