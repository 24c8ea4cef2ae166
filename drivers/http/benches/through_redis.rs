//! Requests admitted end to end. It starts `redis-server` and the `http_auth` example on loopback.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};

use common::pods::{Client, PATIENT, Pod, Redis};
use common::tokens::new_header;

const CONNECTIONS: usize = 32;

/// Times `each` requests on every connection. All tokens are new, and signed beforehand.
fn load(clients: &mut [Client], each: u64) -> Duration {
    let batch = |_| Vec::from_iter((0..each).map(|_| new_header()));
    let batches = Vec::from_iter(clients.iter().map(batch));
    let start = Instant::now();
    std::thread::scope(|scope| {
        for (client, batch) in clients.iter_mut().zip(&batches) {
            scope.spawn(|| batch.iter().for_each(|header| client.get(header).assert(200, "")));
        }
    });
    start.elapsed()
}

fn through_redis(criterion: &mut Criterion) {
    // Lazy, so that a run which filters this out needs no Redis.
    let servers = std::cell::LazyCell::new(|| {
        let redis = Redis::start("");
        (Pod::on(&redis, PATIENT), redis)
    });
    let mut group = criterion.benchmark_group("through_redis");
    group.throughput(Throughput::Elements(CONNECTIONS as u64));
    group.sampling_mode(SamplingMode::Flat).sample_size(20);
    group.measurement_time(Duration::from_secs(10));
    group.bench_function("admitted", |bencher| {
        let mut clients = [(); CONNECTIONS].map(|()| servers.0.connect());
        bencher.iter_custom(|each| load(&mut clients, each));
    });
}

criterion_group!(benches, through_redis);
criterion_main!(benches);
