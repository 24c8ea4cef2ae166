//! [`Traceable`] for this crate's machines.

use alloc::boxed::Box;
use core::error::Error;

use super::Traceable;
use crate::relay::{client, server};
use crate::seed::Seed;
use crate::{mesh, nip65, outbox, provider, replay, router};

macro_rules! traceable {
    ($($name:literal => $module:ident::$machine:ident,)*) => {$(
        impl Traceable for $module::$machine {
            const NAME: &'static str = $name;
            type Config = $module::Config;
            type State = $module::RetainedState;

            fn build(config: Self::Config, seed: Seed) -> Result<Self, Box<dyn Error + Send + Sync>> {
                Ok(Self::new(config, seed)?)
            }

            fn state(&self) -> Self::State {
                self.retained_state()
            }
        }
    )*};
}

traceable! {
    "mesh" => mesh::Mesh,
    "provider" => provider::Provider,
    "router" => router::Router,
    "replay_guard" => replay::ReplayGuard,
    "relay_client" => client::Client,
    "relay_server" => server::Server,
    "outbox" => outbox::Outbox,
    "nip65" => nip65::Planner,
}
