//! The loop that connects a mesh to its sockets and its clock.

use std::collections::VecDeque;

use nostr_sansio::Machine;
use nostr_sansio::mesh::{Action, Input};

use crate::tcp::Links;
use nostr_sansio_tokio::Clock;

pub struct Driver<M> {
    pub mesh: M,
    pub links: Links,
    pub clock: Clock,
    actions: Vec<Action>,
    news: VecDeque<Action>,
}

impl<M: Machine<Input = Input, Action = Action>> Driver<M> {
    pub fn new(mesh: M, links: Links) -> Self {
        Self { mesh, links, clock: Clock::start(), actions: Vec::new(), news: VecDeque::new() }
    }

    /// Gives the mesh an input and does the I/O that it asks for.
    pub fn handle(&mut self, input: Input) {
        self.mesh.handle_input_into(self.clock.now(), input, &mut self.actions);
        let streams = &mut self.links.streams;
        self.news.extend(self.actions.drain(..).filter_map(|action| streams.carry_out(action)));
    }

    /// The next action for the application, if one is waiting.
    pub fn try_next(&mut self) -> Option<Action> {
        self.news.pop_front()
    }

    /// Runs the mesh until it has an action for the application. It is safe to cancel.
    pub async fn next(&mut self) -> Action {
        loop {
            if let Some(news) = self.try_next() {
                return news;
            }
            let input = tokio::select! {
                input = self.links.next() => input,
                () = self.clock.until(self.mesh.next_deadline()) => Input::Tick,
            };
            self.handle(input);
            // One read is handled whole, so that its replies go out in one write.
            while let Some(input) = self.links.streams.next_input() {
                self.handle(input);
            }
            self.links.flush();
        }
    }
}
