// A page's entry point, where the node runs in a worker.

import { setLauncher, type Notice } from './link.js';

setLauncher((start, onNotice) => {
  const worker = new Worker(new URL('./worker.js', import.meta.url), { type: 'module' });
  worker.onmessage = ({ data }: MessageEvent<Notice>) => onNotice(data);
  worker.onerror = ({ message }) => onNotice({ failed: message || 'the worker could not be loaded' });
  worker.postMessage(start);
  return { send: (envelope) => worker.postMessage(envelope), close: () => worker.terminate() };
});

export * from './api.js';
