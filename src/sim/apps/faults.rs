//! What goes wrong, and putting it all right.

use super::cast::{APPS, Cast, RELAYS, url};
use crate::sim::clients::{Condition, NodeId};

const SLOW_BYTES_PER_SECOND: u64 = 4_000;
const FAST_BYTES_PER_SECOND: u64 = 100 << 20;

impl Cast {
    /// Mending is twice as likely, so that much of the world works at any time.
    pub(super) fn break_or_mend(&mut self) {
        let (app, relay, breaks) = (self.below(APPS), url(self.below(RELAYS)), self.one_in(3));
        let node = NodeId(app);
        match self.below(10) {
            0 => {
                self.world.restart(node);
                (self.apps[app].feeds, self.apps[app].is_asleep) = Default::default();
                self.read(app);
            }
            1 | 2 => self.world.set_online(node, !breaks),
            3..=5 => {
                let broken = self.pick(&[Condition::Down, Condition::Frozen]);
                self.world.set_condition(&relay, if breaks { broken } else { Condition::Up });
            }
            6 => self.set_asleep(app, breaks),
            7 => {
                let wrong = self.pick(&[-86_400, -310, 900]);
                self.set_clock(app, if breaks { wrong } else { 0 });
            }
            8 => self.world.set_disk_full(node, breaks),
            _ => self.world.set_bandwidth(
                node,
                if breaks { SLOW_BYTES_PER_SECOND } else { FAST_BYTES_PER_SECOND },
            ),
        }
    }

    pub(super) fn heal(&mut self) {
        for relay in 0..RELAYS {
            self.world.set_condition(&url(relay), Condition::Up);
        }
        for app in 0..APPS {
            self.set_clock(app, 0);
            self.set_asleep(app, false);
            self.world.set_online(NodeId(app), true);
            self.world.set_disk_full(NodeId(app), false);
            self.world.set_bandwidth(NodeId(app), FAST_BYTES_PER_SECOND);
        }
    }

    fn set_asleep(&mut self, app: usize, is_asleep: bool) {
        self.apps[app].is_asleep = is_asleep;
        self.world.set_asleep(NodeId(app), is_asleep);
    }

    fn set_clock(&mut self, app: usize, offset: i64) {
        self.apps[app].clock_offset = offset;
        self.world.set_clock_offset(NodeId(app), offset);
    }
}
