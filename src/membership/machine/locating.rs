//! What a node and its neighbours tell each other about where they are.

use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use super::{Membership, Step};
use crate::id::LinkId;
use crate::membership::address::{Contact, Scope};
use crate::membership::api::Action;
use crate::membership::lane::Load;
use crate::membership::message::{MAX_INTRODUCED, SeenAddress};
use crate::membership::own_addresses::{QUORUM, Witness};
use crate::membership::table::{Link, State};

/// All that is announced on the LAN is one source's word, filed under the address of mDNS.
const LAN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(224, 0, 0, 251), 5_353));

impl Membership {
    /// Tells a dialler where it comes from. If we have too few adverts for it to find a quorum, it
    /// also hears of others who have asked. Otherwise nodes that are all behind NAT would never meet.
    pub(super) fn on_where(&mut self, step: &mut Step<'_>, id: LinkId) {
        let (asker, mut others) = (self.table.link(id).contact, Vec::new());
        if self.book.answer(step.now.unix, asker).len() < QUORUM {
            let listener = |link: &Link| {
                let address = SocketAddr::new(link.contact.address.ip(), link.port?);
                let is_of_use = link.state == State::Inbound
                    && link.contact.key != asker.key
                    && Scope::of(address)?.is_shared_with(asker.address);
                is_of_use.then_some(Contact { address, ..link.contact })
            };
            others.extend(self.table.iter().filter_map(|(_, link)| listener(link)));
            others.sort_by_cached_key(|_| self.random.roll());
            others.truncate(MAX_INTRODUCED);
        }
        let bytes = SeenAddress { ip: asker.address.ip(), others }.encode();
        step.out.push(Action::Send { link: id, bytes });
    }

    pub(super) fn on_seen(&mut self, id: LinkId, SeenAddress { ip, mut others }: SeenAddress) {
        let link = self.table.link(id);
        link.saw_us_at = Some(ip);
        let source = link.contact.address;
        others.retain(|c| c.key != self.own.key() && self.own.may_dial(c.address, source));
        self.book.hear(source, others.into_iter().map(|c| (c, Load::default())).collect(), true);
    }

    pub(super) fn on_nearby(&mut self, contact: Contact) {
        if contact.key != self.own.key() && self.own.could_be_on_lan(contact.address) {
            self.own.belong([contact.address].into_iter());
            self.book.hear(LAN, [(contact, Load::default())].into(), true);
        }
    }

    /// Takes the address on which the outbound neighbours agree. Anyone can become an inbound one.
    pub(super) fn poll_witnesses(&mut self, step: &mut Step<'_>) {
        if self.own.own_addresses.port_in_question().is_none() {
            return;
        }
        let outbound = self.table.iter().filter(|(_, link)| link.is_outbound());
        let witnesses = Vec::from_iter(outbound.map(|(_, link)| Witness {
            address: link.contact.address,
            group: link.group,
            saw: link.saw_us_at,
        }));
        if self.own.own_addresses.poll(&witnesses) {
            self.on_moved(step);
        }
    }

    pub(super) fn on_moved(&mut self, step: &mut Step<'_>) {
        self.book.set_own_addresses(&self.own.own_addresses.all());
        self.greet_soon();
        self.report_contacts(step);
    }

    pub(super) fn report_contacts(&mut self, step: &mut Step<'_>) {
        let contacts = self.own.contacts();
        if contacts != self.contacts {
            self.contacts.clone_from(&contacts);
            step.out.push(Action::Moved { contacts });
        }
    }
}
