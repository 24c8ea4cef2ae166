//! The in-memory store as a source. It answers at once, so there is never anything to cancel.

use super::step::Step;
use crate::router::{Answer, Ask, FetchOutcome, Listing};
use crate::store::Listed;

pub(super) fn on_ask(step: &mut Step<'_>, ask: Ask) {
    let (now, store) = (step.now.unix, step.indexes.store.as_mut());
    let store = store.expect("only a store that is there has a route");
    match ask {
        Ask::Fetch { attempt, filters, audience, .. } => {
            // One more than the router keeps shows it that there are more.
            let limit = step.config.router.max_fetch_events.saturating_add(1);
            let found = store.fetch(now, &filters, Some(limit), &audience);
            step.answer_fetch(attempt, found, FetchOutcome::Complete);
        }
        Ask::List { attempt, listing: Listing { filter, audience, max_items }, .. } => {
            let Listed { items, is_complete, work } =
                store.list(now, &filter, &audience, max_items);
            step.charge(attempt, work);
            step.answer(Answer::Listed { attempt, items, is_complete });
        }
        Ask::Publish { attempt, event, mark, .. } => {
            let outcome = store.insert_marked(now, event, mark).into();
            step.answer(Answer::Published { attempt, outcome });
        }
        _ => {}
    }
}
