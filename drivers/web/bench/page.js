// Each client, set to check every signature. It gives `onEvent` the notes of some relays.

const contenders = {
  ours: async (relays, filter, onEvent) => ours({ relays, database: 'bench' }, filter, onEvent),
  'ours, in memory': async (relays, filter, onEvent) => ours({ relays }, filter, onEvent),

  async 'nostr-tools'(relays, filter, onevent) {
    const { SimplePool } = await import('nostr-tools/pool');
    new SimplePool().subscribe(relays, filter, { onevent });
  },

  async 'nostr-tools, nostr-wasm'(relays, filter, onevent) {
    const [{ AbstractSimplePool }, { setNostrWasm, verifyEvent }, { initNostrWasm }] = await Promise.all([
      import('nostr-tools/abstract-pool'),
      import('nostr-tools/wasm'),
      import('nostr-wasm'),
    ]);
    setNostrWasm(await initNostrWasm());
    new AbstractSimplePool({ verifyEvent, maxWaitForConnection: 3_000 }).subscribe(relays, filter, { onevent });
  },

  async NDK(relays, filter, onEvent) {
    const { default: NDK } = await import('@nostr-dev-kit/ndk');
    const ndk = new NDK({
      explicitRelayUrls: relays,
      enableOutboxModel: false,
      autoConnectUserRelays: false,
      initialValidationRatio: 1,
      lowestValidationRatio: 1,
    });
    await ndk.connect();
    ndk.subscribe(filter, { closeOnEose: false, onEvent });
  },
};

async function ours(options, filter, onEvent) {
  const { Node } = await import('../dist/index.js');
  const feed = (await Node.start(options)).subscribe([filter]);
  window.isStored = async () => (await feed.status()).overall === 'active';
  for await (const update of feed) if (update.type === 'event') onEvent(update.event);
}

/** Resolves once so many distinct events have come, with the milliseconds since the call. */
window.measure = (name, relays, filter, count) => {
  const [ids, started] = [new Set(), performance.now()];
  window.longestTask = 0;
  new PerformanceObserver((tasks) => {
    window.longestTask = Math.max(window.longestTask, ...tasks.getEntries().map((task) => task.duration));
  }).observe({ type: 'longtask' });
  return new Promise((resolve, reject) => {
    const onEvent = ({ id }) => ids.add(id).size === count && resolve(performance.now() - started);
    contenders[name](relays, filter, onEvent).catch(reject);
  });
};
