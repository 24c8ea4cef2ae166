// Keeps the page's own files, so that it opens without its server.

self.addEventListener('install', (event) => event.waitUntil(keepAll()));
self.addEventListener('activate', (event) => event.waitUntil(self.clients.claim()));
self.addEventListener('fetch', (event) => {
  const kept = async () => (await caches.match(event.request, { ignoreVary: true })) ?? Response.error();
  if (new URL(event.request.url).origin === self.location.origin) event.respondWith(fetch(event.request).catch(kept));
});

async function keepAll() {
  const files = await (await fetch('./files.json')).json();
  await (await caches.open('page')).addAll(files);
  await self.skipWaiting();
}
