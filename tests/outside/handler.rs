//! A NIP-98 handler that admits each token once, and only with the body that it was signed for.

use std::error::Error;
use std::time::{Instant, SystemTime};

use nostr_sansio::replay::{
    BodyHash, Config, MemorySeenSet, ReplayGuard, Request, Tenant, Token, authenticate_blocking,
};
use nostr_sansio::{Machine, Now, RequestId, SecretKey, Seed, Timestamp};

struct Server {
    tenant: Tenant,
    guard: ReplayGuard,
    seen: MemorySeenSet,
    started: Instant,
}

impl Server {
    fn now(&self) -> Now {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970");
        Now::new(self.started.elapsed(), since_epoch)
    }

    /// The HTTP status for one request.
    fn handle(&mut self, method: &str, target: &str, authorization: &str, body: &[u8]) -> u16 {
        let (now, tenant) = (self.now(), self.tenant.clone());
        let http = Request::new(tenant, method, target, authorization, BodyHash::of(body));
        let step = |input| self.guard.handle_input(now, input);
        // Requests never overlap here, so one ID does for all of them.
        match authenticate_blocking(RequestId(0), http, step, |claim| {
            self.seen.try_mark(now, claim)
        }) {
            Ok(_token) => 200, // Its author is the caller.
            Err(refusal) => refusal.http_status(),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut server = Server {
        tenant: Tenant::new("acme".parse()?, "https://acme.example".parse()?),
        // A real server takes its seed from the operating system's generator.
        guard: ReplayGuard::new(Config::default(), Seed::insecure(1))?,
        // Zero serves at once. A server that can restart passes the present time instead.
        seen: MemorySeenSet::new(1_000, Timestamp::zero()),
        started: Instant::now(),
    };

    // The client's side. Each token needs a nonce of its own, which is normally random.
    let (key, date, body) = (SecretKey::from_slice(&[1; 32])?, server.now().unix, b"a pen");
    let [first, second] = [[1; 16], [2; 16]].map(|nonce| {
        let token = Token::new("POST", "https://acme.example/items", date, nonce);
        token.with_body(BodyHash::of(body)).sign(&key)
    });

    assert_eq!(server.handle("POST", "/items", &first, body), 200, "first use");
    assert_eq!(server.handle("POST", "/items", &first, body), 401, "replay");
    // An unused token, so that the body is the only thing wrong.
    assert_eq!(server.handle("POST", "/items", &second, b"a yacht"), 401, "wrong body");
    assert_eq!(server.handle("POST", "/items", &second, body), 200, "that did not use it up");
    println!("handler: first use 200, replay 401, wrong body 401");
    Ok(())
}
