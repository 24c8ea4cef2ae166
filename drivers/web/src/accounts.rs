//! Which page can sign for which key, and the signatures that are awaited.

use std::collections::BTreeMap;

use nostr_sansio::provider::Input;
use nostr_sansio::relay::client::Challenge;
use nostr_sansio::{PublicKey, RequestId, SourceId, VerifiedEvent};

use crate::protocol::Message;
use crate::requests::Requests;

#[derive(Default)]
pub struct Accounts {
    /// The latest comes last.
    signers: Vec<(PublicKey, u32)>,
    awaited: BTreeMap<u32, Signing>,
    last_token: u32,
}

pub struct Signing {
    pub relay: SourceId,
    pub request: RequestId,
    pub account: PublicKey,
    pub challenge: Challenge,
}

impl Accounts {
    pub fn add(&mut self, account: PublicKey, page: u32) -> Input {
        self.signers.retain(|signer| *signer != (account, page));
        self.signers.push((account, page));
        Input::AddAccount(account)
    }

    /// Takes away one of a page's accounts, or all. One that another page has stays.
    pub fn remove(&mut self, pages: &Requests, page: u32, only: Option<PublicKey>) -> Vec<Input> {
        let mut inputs = Vec::new();
        let is_gone =
            |(key, at): &mut (PublicKey, u32)| *at == page && only.is_none_or(|it| it == *key);
        for (account, _) in Vec::from_iter(self.signers.extract_if(.., is_gone)) {
            let own = self.awaited.extract_if(.., |_, signing| signing.account == account);
            for (_, signing) in Vec::from_iter(own) {
                self.ask(pages, signing);
            }
            if self.page_of(account).is_none() {
                inputs.push(Input::RemoveAccount(account));
            }
        }
        inputs
    }

    pub fn ask(&mut self, pages: &Requests, signing: Signing) {
        let Some(page) = self.page_of(signing.account) else { return };
        // The machine has given up any earlier one.
        self.awaited.retain(|_, it| (it.relay, it.account) != (signing.relay, signing.account));
        self.last_token += 1;
        let (token, account) = (self.last_token, signing.account.to_hex());
        let template = signing.challenge.to_unsigned(signing.account);
        pages.post(page, &Message::Sign { token, account, template });
        self.awaited.insert(token, signing);
    }

    pub fn on_signed(&mut self, token: u32, event: Option<VerifiedEvent>) -> Option<Input> {
        let Signing { relay, request, .. } = self.awaited.remove(&token)?;
        Some(Input::Signed { relay, request, event })
    }

    fn page_of(&self, account: PublicKey) -> Option<u32> {
        self.signers.iter().rfind(|(key, _)| *key == account).map(|(_, page)| *page)
    }
}
