// A page's entry point.

import { launchInWorkers } from './link.js';

launchInWorkers(() => new Worker(new URL('./worker.js', import.meta.url), { type: 'module' }));

export * from './api.js';
