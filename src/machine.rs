//! The contract that every machine keeps.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Deref;

use crate::time::{Instant, Now};

/// A state machine without I/O: time and an input go in, and every resulting action comes out.
///
/// The same config, seed and inputs give the same actions on every platform. A driver's whole job
/// is to turn what happens into inputs, carry out the actions in order, and send the machine's
/// `Tick` input at [`next_deadline`](Self::next_deadline). On a thread of its own:
///
/// ```
/// use std::sync::mpsc::{Receiver, RecvTimeoutError};
/// use std::time::{Duration, Instant, SystemTime};
/// use nostr_sansio::mesh::{Action, Input, Mesh};
/// use nostr_sansio::{Machine, Now};
///
/// fn drive(mut mesh: Mesh, inbox: Receiver<Input>, mut carry_out: impl FnMut(Action)) {
///     let started = Instant::now();
///     let now = || Now::new(started.elapsed(), SystemTime::UNIX_EPOCH.elapsed().unwrap());
///     loop {
///         let input = match now().until(mesh.next_deadline()) {
///             Duration::ZERO => Input::Tick, // First, so that a busy inbox cannot starve it.
///             wait => match inbox.recv_timeout(wait) {
///                 Ok(input) => input,
///                 Err(RecvTimeoutError::Timeout) => Input::Tick,
///                 Err(RecvTimeoutError::Disconnected) => return,
///             },
///         };
///         for action in mesh.handle_input(now(), input) {
///             carry_out(action);
///         }
///     }
/// }
/// ```
pub trait Machine {
    /// What can happen to the machine.
    type Input;
    /// What the machine asks its driver to do, or tells it.
    type Action;

    /// Handles one input and appends its actions to `out`, which lets a driver reuse one buffer.
    fn handle_input_into(&mut self, now: Now, input: Self::Input, out: &mut Vec<Self::Action>);

    /// When the machine next needs a tick. After a tick this is `None` or in the future.
    fn next_deadline(&self) -> Option<Instant>;

    /// Handles one input and returns its actions.
    #[must_use = "the driver must carry out the actions"]
    fn handle_input(&mut self, now: Now, input: Self::Input) -> Vec<Self::Action> {
        let mut out = Vec::new();
        self.handle_input_into(now, input, &mut out);
        out
    }
}

/// A machine inside another, with the actions that its owner has yet to take. The owner can thus
/// give it an input while it is handling one of them.
#[derive(Clone, Debug)]
pub(crate) struct Nested<M: Machine> {
    pub(crate) machine: M,
    pub(crate) actions: VecDeque<M::Action>,
}

impl<M: Machine> Nested<M> {
    pub(crate) fn new(machine: M) -> Self {
        Self { machine, actions: VecDeque::new() }
    }

    pub(crate) fn tell(&mut self, now: Now, input: M::Input) {
        self.actions.extend(self.machine.handle_input(now, input));
    }
}

impl<M: Machine> Deref for Nested<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.machine
    }
}
