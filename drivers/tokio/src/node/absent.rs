//! What stands in for the sockets of a feature that is off. The builder refuses a config that
//! would need them.

use std::marker::PhantomData;

use nostr_sansio::provider::Config;

pub(crate) struct Absent<Input, Action, Connected>(PhantomData<(Input, Action, Connected)>);

impl<Input, Action, Connected: Default> Absent<Input, Action, Connected> {
    pub(super) fn start<T>(_: &Config, _: Option<T>) -> Self {
        Self(PhantomData)
    }

    pub(super) fn connected(&self) -> Connected {
        Connected::default()
    }

    pub(super) fn pause_reading(&mut self, _: bool) {}

    pub(super) fn carry_out(&mut self, action: Action) -> Option<Action> {
        Some(action)
    }

    pub(super) async fn next(&mut self) -> Input {
        std::future::pending().await
    }

    pub(super) async fn shut_down(self) {}
}

#[cfg(not(feature = "relays"))]
pub(super) mod relays {
    use nostr_sansio::provider::Input;
    use nostr_sansio::relay::client::Action;
    use nostr_sansio::{PublicKey, SourceId};

    pub(crate) type Relays = super::Absent<Input, Action, Vec<SourceId>>;

    impl Relays {
        pub(crate) fn forget(&mut self, _: SourceId) {}

        pub(crate) fn add_account<S>(&mut self, _: PublicKey, _: S) {}

        pub(crate) fn remove_account(&mut self, _: PublicKey) {}
    }
}

#[cfg(not(feature = "server"))]
pub(super) mod clients {
    use nostr_sansio::provider::{ClientWrite, Input};
    use nostr_sansio::relay::server::Action;

    pub(crate) type Clients = super::Absent<Input, Action, usize>;
    pub(crate) type Judge = std::convert::Infallible;

    impl Clients {
        pub(crate) fn judge(&mut self, _: ClientWrite) {}
    }
}
