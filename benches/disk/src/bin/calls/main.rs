//! Times the calls of a node's handle, and the messages of its relay server, in memory and on disk, at one
//! size and at ten times that. The sizes take turns, so that a busy machine slows both alike.
//!
//!     target/release/calls SCRATCH_DIRECTORY [SIZE]

mod client;
mod ingest;
mod node;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cpu_time::{ProcessTime, ThreadTime};
use disk_bench::handle::store;
use disk_bench::side::IN_FLIGHT;
use disk_bench::workload::{self, QUERIES, World};
use nostr_sansio::nostr::event::EventBuilder;
use nostr_sansio::nostr::key::Keys;
use nostr_sansio::relay::client::Direction;
use nostr_sansio::{EventId, Filter, Kind, PublicKey, SecretKey, Timestamp, VerifiedEvent};
use nostr_sansio_tokio::{Node, Subscription, Update};

use self::client::Client;
use self::node::Running;

const ROUNDS: usize = 15;
const CALLS_PER_ROUND: usize = 10;

/// A filled node, and what the calls draw their arguments from.
struct Subject {
    running: Running,
    client: Client,
    notes: Vec<EventId>,
    world: World,
    notes_made: u64,
}

impl Subject {
    fn fill(disk: Option<PathBuf>, events: &Path, size: usize) -> Result<Self> {
        let running = Running::start(disk, None)?;
        let mut lines = BufReader::new(File::open(events)?).lines();
        for _ in 0..size / IN_FLIGHT {
            let batch = lines.by_ref().take(IN_FLIGHT).collect::<Result<Vec<_>, _>>()?;
            running.call(async move |node| store(&node, &batch).await)?;
        }
        let (client, notes) = (Client::connect(&running)?, workload::sample_notes(events, size)?);
        Ok(Self { running, client, notes, world: World::default(), notes_made: 0 })
    }

    /// One of the workload's queries, by the start of its name.
    fn filter(&mut self, name: &str) -> Filter {
        let query = QUERIES.iter().find(|(title, _)| title.starts_with(name));
        query.expect("the workload has it").1(&mut self.world, &self.notes)
    }

    fn new_note(&mut self) -> Result<VerifiedEvent> {
        self.notes_made += 1;
        let text = format!(
            "note {} of those that are published while the calls are timed",
            self.notes_made
        );
        Ok(VerifiedEvent::sign(&secret_key(), Timestamp::now(), Kind::TextNote, [], text)?)
    }

    fn authors(&mut self, name: &str) -> Vec<PublicKey> {
        self.filter(name).authors.into_iter().flatten().collect()
    }

    /// The hundred seconds before a note, which have as many events at any size.
    fn span(&mut self) -> Result<Filter> {
        let id = self.filter("one ID");
        let found = self.running.call(async |node| Ok(node.query([id]).await?))?;
        let until = found.events.first().context("the note is gone")?.event.created_at();
        Ok(Filter::new().since(until - 100).until(until))
    }

    /// Runs a call on the node's own thread. It returns how many results it has had.
    fn time<F>(&self, call: impl FnOnce(Node) -> F + Send + 'static) -> Result<Cost>
    where
        F: Future<Output = Result<usize>> + Send,
    {
        self.running.call(async move |node| {
            let start = ProcessTime::now();
            let results = call(node).await?;
            Ok(Cost { seconds: start.elapsed().as_secs_f64(), results })
        })
    }

    /// What the client's own thread spends does not count.
    fn time_client(&mut self, call: impl FnOnce(&mut Client) -> Result<usize>) -> Result<Cost> {
        let (all, own) = (ProcessTime::now(), ThreadTime::now());
        let results = call(&mut self.client)?;
        let own = own.elapsed();
        Ok(Cost { seconds: all.elapsed().saturating_sub(own).as_secs_f64(), results })
    }
}

struct Cost {
    seconds: f64,
    results: usize,
}

type Call = Box<dyn Fn(&mut Subject) -> Result<Cost>>;

fn secret_key() -> SecretKey {
    SecretKey::from_slice(&[7; 32]).expect("it is in range")
}

async fn read_until_caught_up(feed: &mut Subscription) -> Result<usize> {
    let mut events = 0;
    loop {
        match feed.next().await.context("the feed has ended")? {
            Update::Event { .. } => events += 1,
            Update::CaughtUp { .. } => return Ok(events),
            _ => {}
        }
    }
}

fn calls() -> Vec<(String, Call)> {
    let mut calls = Vec::<(String, Call)>::new();
    for (title, _) in QUERIES {
        let query = move |it: &mut Subject| {
            let filter = it.filter(title);
            it.time(async |node| Ok(node.query([filter]).await?.events.len()))
        };
        let req = move |it: &mut Subject| {
            let filter = it.filter(title);
            it.time_client(|client| client.req(&filter))
        };
        calls.push((format!("query, {title}"), Box::new(query)));
        calls.push((format!("REQ, {title}"), Box::new(req)));
    }
    let mut add = |name: &str, call: fn(&mut Subject) -> Result<Cost>| {
        calls.push((name.into(), Box::new(call)))
    };
    add("get", |it| {
        let id = it.filter("one ID").ids.into_iter().flatten().next().context("it has one")?;
        it.time(async move |node| Ok(node.get(id).await?.event.iter().count()))
    });
    add("latest_of, 50 profiles", |it| {
        let authors = it.authors("50 profiles");
        it.time(async |node| Ok(node.latest_of(Kind::Metadata, authors).await?.len()))
    });
    add("count, 100 s", |it| {
        let filter = it.span()?;
        it.time(async |node| Ok(node.count([filter]).await?.count.try_into()?))
    });
    add("COUNT, 100 s", |it| {
        let filter = it.span()?;
        it.time_client(|client| client.count(&filter))
    });
    add("subscribe to a feed, and load_more", |it| {
        let filter = it.filter("feed");
        it.time(async |node| {
            let mut feed = node.subscribe([filter]);
            let first = read_until_caught_up(&mut feed).await?;
            feed.load_more(100);
            Ok(first + read_until_caught_up(&mut feed).await?)
        })
    });
    add("sync of 100 s into an empty node, both ends", |it| {
        let (filter, url) = (it.span()?, it.running.url());
        let start = async |_| Ok(Node::builder().relay(url).start().await?);
        let (empty, url) = (it.running.call(start)?, it.running.url());
        it.time(async move |_| Ok(empty.sync(url, filter, Direction::Down).await?.received))
    });
    add("status", |it| it.time(async |node| Ok(node.status().await.map(|_| 1)?)));
    add("unsent", |it| it.time(async |node| Ok(node.unsent().await?.len())));
    add("edit", |it| {
        // A key of its own each time, since each edit is dated a second after the last.
        let keys = Keys::new(SecretKey::from_slice(it.new_note()?.id().as_bytes())?);
        it.time(async move |node| {
            let change = |draft: EventBuilder| draft.tag(nostr_sansio::Tag::hashtag("nostr"));
            Ok(node.edit(&keys, Kind::Interests, change).await.map(|_| 1)?)
        })
    });
    add("publish", |it| {
        let note = it.new_note()?;
        it.time(async |node| Ok(node.publish(note).await.map(|_| 1)?))
    });
    add("EVENT", |it| {
        let note = it.new_note()?;
        it.time_client(|client| client.publish(&[note.as_json().into()]))
    });
    calls
}

/// The median cost of a call, and of a result, in µs. A call with no result counts as one.
fn medians(mut rounds: Vec<Cost>) -> (f64, f64) {
    let mut median = |of: fn(&Cost) -> f64| {
        rounds.sort_by(|a, b| of(a).total_cmp(&of(b)));
        of(&rounds[ROUNDS / 2]) * 1e6
    };
    (median(|it| it.seconds / CALLS_PER_ROUND as f64), median(|it| it.seconds / it.results as f64))
}

fn compare(subjects: &mut [Subject; 2]) -> Result<()> {
    for (name, call) in calls() {
        let mut rounds = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (subject, rounds) in subjects.iter_mut().zip(&mut rounds) {
                let mut round = Cost { seconds: 0.0, results: 0 };
                for _ in 0..CALLS_PER_ROUND {
                    let cost = call(subject).with_context(|| name.clone())?;
                    round.seconds += cost.seconds;
                    round.results += cost.results.max(1);
                }
                rounds.push(round);
            }
        }
        let [(small, each_small), (large, each_large)] = rounds.map(medians);
        let growth = each_large / each_small;
        println!(
            "{name:<52} {small:8.1} {large:8.1} {each_small:7.2} {each_large:7.2} {growth:5.2}"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let scratch = PathBuf::from(std::env::args().nth(1).context("name a scratch directory")?);
    let size: usize = std::env::args().nth(2).map_or(Ok(50_000), |size| size.parse())?;
    let events = workload::generate(&scratch, size * 10)?;
    let directory = scratch.join("calls");
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    ingest::measure(&events, &directory)?;
    for is_on_disk in [false, true] {
        let place = if is_on_disk { "on disk" } else { "in memory" };
        println!(
            "\n{place}: CPU µs for a call and for a result, at {size} events and ten times that, and the ratio"
        );
        let fill = |size: usize| {
            Subject::fill(is_on_disk.then(|| directory.join(size.to_string())), &events, size)
        };
        compare(&mut [fill(size)?, fill(size * 10)?])?;
    }
    Ok(())
}
