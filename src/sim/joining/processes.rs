//! What runs on each host of a joining network: a node, a Sybil or nothing.
//!
//! A dial to a host that is down, cannot be dialled or lies across a partition gets no answer.

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::convert::Infallible;
use core::net::SocketAddr;
use core::time::Duration;

use super::member::{self, Member};
use super::sybil::Sybil;
use crate::machine::Machine;
use crate::net::{self, Net, Socket};
use crate::seed::Salt;
use crate::sim::internet::{End, Event, Internet, Listener, Port, Reception};
use crate::sim::workload::EPOCH;
use crate::time::{Instant, Now};

pub(super) type Node = Net<Member>;
pub(super) type Input = net::Input<member::Input>;
type Action = net::Action<crate::mesh::Action>;

pub(super) enum Process {
    Node(Box<Node>),
    Sybil(Box<Sybil>),
}

pub(super) struct Host {
    pub(super) address: SocketAddr,
    pub(super) is_diallable: bool,
    pub(super) process: Option<Process>,
}

pub(super) struct Processes {
    pub(super) internet: Internet<Infallible>,
    pub(super) hosts: Vec<Host>,
    actions: Vec<Action>,
}

impl Processes {
    pub(super) fn new(distances: Salt) -> Self {
        Self { internet: Internet::new(distances), hosts: Vec::new(), actions: Vec::new() }
    }

    pub(super) fn now(&self) -> Now {
        let elapsed = self.internet.now().duration_since(Instant::ZERO);
        Now::new(elapsed, EPOCH + elapsed)
    }

    pub(super) fn add_host(&mut self, address: SocketAddr) -> usize {
        self.hosts.push(Host { address, is_diallable: true, process: None });
        self.internet.add_host()
    }

    pub(super) fn start(&mut self, host: usize, process: Process) {
        self.hosts[host].process = Some(process);
        self.listen(host);
        self.plan_wake(host);
    }

    /// Ends a process, and resets its connections.
    pub(super) fn kill(&mut self, host: usize) -> Option<Process> {
        let process = self.hosts[host].process.take();
        self.internet.close_all(host);
        self.listen(host);
        process
    }

    fn listen(&mut self, host: usize) {
        let Host { address, is_diallable, process } = &self.hosts[host];
        let reception = if *is_diallable && process.is_some() {
            Reception::Accepts
        } else {
            Reception::Ignores
        };
        self.internet.listen(&address.to_string(), Listener { host, port: Port::Mesh, reception });
    }

    pub(super) fn run_for(&mut self, span: Duration) {
        let end = self.internet.now() + span;
        while let Some(event) = self.internet.next(end) {
            let (host, socket) = match event {
                Event::Wake(host) => {
                    self.tell(host, Input::Tick);
                    continue;
                }
                Event::Accepted { end: End { host, link, .. }, from } => {
                    (host, Socket::Accepted { link, from: self.hosts[from].address })
                }
                Event::Connected(End { host, link, .. }) => (host, Socket::Connected { link }),
                Event::Read(End { host, link, .. }, bytes) => (host, Socket::Read { link, bytes }),
                Event::Closed(End { host, link, .. }) => {
                    (host, Socket::Closed { link, error: None })
                }
                Event::Ping(_) | Event::Pong(_) => unreachable!("nobody here pings"),
                Event::Arriving { .. } => continue,
            };
            self.tell(host, socket.into());
        }
    }

    /// Lets the host's process act, if it has one, and carries out what it asks of its sockets.
    pub(super) fn act(
        &mut self,
        host: usize,
        act: impl FnOnce(&mut Process, Now, &mut Vec<Action>),
    ) {
        let (now, mut actions) = (self.now(), core::mem::take(&mut self.actions));
        if let Some(process) = &mut self.hosts[host].process {
            act(process, now, &mut actions);
        }
        let written = Vec::from_iter(
            actions.drain(..).filter_map(|it| self.internet.carry_out(host, it).ok().flatten()),
        );
        self.actions = actions;
        for written in written {
            self.tell(host, written.into());
        }
        self.plan_wake(host);
    }

    pub(super) fn tell(&mut self, host: usize, input: Input) {
        self.act(host, |process, now, out| match process {
            Process::Node(node) => node.handle_input_into(now, input, out),
            Process::Sybil(sybil) => sybil.handle(now, input, out),
        });
    }

    fn plan_wake(&mut self, host: usize) {
        let deadline = match &self.hosts[host].process {
            Some(Process::Node(node)) => node.next_deadline(),
            Some(Process::Sybil(sybil)) => sybil.next_deadline(),
            None => None,
        };
        self.internet.wake_at(host, deadline);
    }
}
