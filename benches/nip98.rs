//! What NIP-98 auth costs beside a bare signature check.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use nostr_sansio::replay::{
    Action, BodyHash, Config, Input, Mark, ReplayGuard, Request, Tenant, Token, verify,
};
use nostr_sansio::{Machine, RequestId, Seed};
use secp256k1::{XOnlyPublicKey, schnorr};

use common::{SECP, at_ms};

const URL: &str = "https://acme.example/items?page=2";

/// One token, as a header and as the three values that a signature check takes.
struct Sample {
    header: String,
    author: [u8; 32],
    id: [u8; 32],
    signature: [u8; 64],
}

struct Bench {
    tenant: Tenant,
    guard: ReplayGuard,
    samples: Vec<Sample>,
    actions: Vec<Action>,
}

impl Bench {
    fn new() -> Self {
        let tenant = Tenant::new("acme".parse().unwrap(), "https://acme.example".parse().unwrap());
        let sample = |author| {
            let key = common::keypair(author).secret_key().into();
            let header = Token::new("GET", URL, at_ms(0).unix, [7; 16]).sign(&key);
            let event = verify(&Config::default(), &request(&tenant, &header), at_ms(0).unix);
            let event = event.unwrap();
            let (author, id) = (event.author().to_bytes(), event.id().to_bytes());
            Sample { header, author, id, signature: event.signature().to_bytes() }
        };
        let samples = (0..32).map(sample).collect();
        let guard = ReplayGuard::new(Config::default(), Seed::insecure(1)).unwrap();
        Self { tenant, guard, samples, actions: Vec::new() }
    }

    /// Times libsecp256k1 alone on each sample: reading the key, and checking the signature.
    fn bare_signature(&mut self) -> Duration {
        let start = Instant::now();
        for sample in black_box(&self.samples) {
            let author = XOnlyPublicKey::from_byte_array(&sample.author).unwrap();
            let signature = schnorr::Signature::from_byte_array(sample.signature);
            SECP.verify_schnorr(&signature, &sample.id, &author).unwrap();
        }
        start.elapsed()
    }

    /// Times each sample from the header's text to the claim, and then settles the claims.
    fn header_to_claim(&mut self) -> Duration {
        let (now, start) = (at_ms(0), Instant::now());
        for sample in black_box(&self.samples) {
            let request = request(&self.tenant, &sample.header);
            let input = Input::Request { request: RequestId(0), http: request };
            self.guard.handle_input_into(now, input, &mut self.actions);
        }
        let elapsed = start.elapsed();
        for action in self.actions.drain(..) {
            let Action::Claim { ticket, .. } = action else { panic!("{action:?}") };
            drop(self.guard.handle_input(now, Input::Answer { ticket, result: Ok(Mark::Seen) }));
        }
        elapsed
    }
}

fn request(tenant: &Tenant, header: &str) -> Request {
    Request::new(tenant.clone(), "GET", "/items?page=2", header, BodyHash::EMPTY)
}

fn verification(criterion: &mut Criterion) {
    let mut bench = Bench::new();
    // The two take turns in short rounds, so that a busy machine slows both alike.
    let round = |_| bench.header_to_claim().div_duration_f64(bench.bare_signature());
    let mut ratios = Vec::from_iter((0..501).map(round));
    ratios.sort_by(f64::total_cmp);
    let [low, median, high] = [125, 250, 375].map(|rank| ratios[rank]);
    println!("header to claim / bare signature: {median:.3} (quartiles {low:.3} and {high:.3})\n");

    let mut group = criterion.benchmark_group("verification");
    group.throughput(Throughput::Elements(bench.samples.len() as u64));
    group.bench_function("bare_signature", |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(|_| bench.bare_signature()).sum());
    });
    group.bench_function("header_to_claim", |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(|_| bench.header_to_claim()).sum());
    });
}

criterion_group!(benches, verification);
criterion_main!(benches);
