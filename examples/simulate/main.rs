//! Runs a network of meshes on a virtual clock, and reports what was delivered and at what cost.
//!
//! ```sh
//! cargo run --release --example simulate -- --scenario never-serve --degree 16
//! cargo run --release --example simulate -- --list
//! cargo run --release --example simulate -- --goals
//! ```

mod apps;
use simulate::batch;
mod goals;
mod plot;
use simulate::script;

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser, ValueEnum};
use nostr_sansio::mesh;
use nostr_sansio::sim::{Error, Report, Scenario, Simulation, Workload};

/// Simulates a network of meshes. The same arguments give the same output.
#[derive(Parser)]
#[command(name = "simulate", group(ArgGroup::new("mode").required(true)))]
struct Args {
    /// The scenario to run
    #[arg(long, value_name = "NAME", group = "mode")]
    scenario: Option<String>,
    /// List the scenarios
    #[arg(long, group = "mode")]
    list: bool,
    /// Run the table of goals, or its rows whose scenario contains FILTER, and fail on a miss
    #[arg(long, value_name = "FILTER", group = "mode", num_args = 0..=1, default_missing_value = "")]
    goals: Option<String>,

    /// How many nodes [default: 1000, unless --list says otherwise]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// Links per node [default: 8; with --goals, 8, 16 and 32]
    #[arg(long, value_name = "D")]
    degree: Option<usize>,
    /// What the nodes speak [default: compact; with --goals, each]
    #[arg(long, value_name = "NAME")]
    dialect: Option<Dialect>,
    /// The seed, or with --goals the first one
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    /// How many seeds each row of --goals takes its worst figures from [default: 5], or apps runs [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    seeds: Option<u64>,
    /// With --goals, keep each run's report in this directory, and skip the runs that it holds
    #[arg(long, value_name = "DIR", conflicts_with = "scenario")]
    reports: Option<PathBuf>,
    /// Have every node check every signature itself
    #[arg(long)]
    verify_inline: bool,

    /// How many notes to publish after the warm-up
    #[arg(long, value_name = "N", conflicts_with = "goals")]
    events: Option<usize>,
    /// The time between events
    #[arg(long, value_name = "MS", conflicts_with = "goals")]
    interval_ms: Option<u64>,
    /// Publish the events of this JSON Lines file instead, by default 100 ms apart. A real-*
    /// scenario takes as many as it would have made, at its own pace
    #[arg(long, value_name = "FILE")]
    workload: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long, conflicts_with = "goals")]
    json: bool,
    /// Plot how fast events spread, beside a flood
    #[arg(long, value_name = "FILE.svg", conflicts_with = "goals")]
    plot: Option<PathBuf>,
    /// Write the trace of the node at fault, or of --trace-node if the run passes
    #[arg(long, value_name = "FILE", conflicts_with = "goals")]
    trace: Option<PathBuf>,
    /// The node to trace in a run that passes. Several take a run each, and their numbers go into the files' names
    #[arg(
        long,
        value_name = "N,…",
        value_delimiter = ',',
        default_value = "0",
        requires = "trace"
    )]
    trace_node: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Dialect {
    Array,
    Envelope,
    /// Array links that upgrade
    Compact,
}

impl Dialect {
    fn apply(self, scenario: &mut Scenario) {
        scenario.config.upgrade = self == Self::Compact;
        scenario.dialect = match self {
            Self::Array | Self::Compact => mesh::Dialect::Array,
            Self::Envelope => mesh::Dialect::Envelope,
        };
    }
}

impl Args {
    /// A named scenario, with the flags that every mode shares.
    fn scenario(&self, name: &str) -> Result<Scenario> {
        let mut scenario = Scenario::named(name)
            .with_context(|| format!("there is no scenario {name:?}; --list shows them"))?;
        scenario.nodes = self.nodes.unwrap_or(scenario.nodes);
        scenario.degree = self.degree.unwrap_or(scenario.degree);
        scenario.seed = self.seed;
        scenario.share_signature_checks = !self.verify_inline;
        self.dialect.unwrap_or(Dialect::Compact).apply(&mut scenario);
        self.set_workload(&mut scenario)?;
        Ok(scenario)
    }

    fn set_workload(&self, scenario: &mut Scenario) -> Result<()> {
        let interval = self.interval_ms.map(Duration::from_millis);
        if let Workload::Notes(notes) = &mut scenario.workload {
            notes.count = self.events.map_or(notes.count, |n| n.saturating_add(scenario.warm_up));
            notes.interval = interval.unwrap_or(notes.interval);
        }
        let Some(path) = &self.workload else { return Ok(()) };
        let count = self.events.map(|n| n.saturating_add(scenario.warm_up));
        script::load(path, scenario, count, interval)
    }
}

fn main() -> ExitCode {
    match run(&Args::parse(), &mut io::stdout().lock()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has seen enough.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("simulate: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    if let Some(filter) = &args.goals {
        return goals::run(args, filter, out);
    }
    let Some(name) = &args.scenario else {
        return Ok(Scenario::catalogue()
            .chain([(apps::NAME, apps::ABOUT)])
            .try_for_each(|(name, about)| writeln!(out, "{name:24}{about}"))?);
    };
    if name == apps::NAME {
        let is_shaped =
            args.nodes.or(args.degree).or(args.events).is_some() || args.dialect.is_some();
        let has_files = [&args.workload, &args.plot, &args.trace].iter().any(|it| it.is_some());
        ensure!(
            !is_shaped && !has_files,
            "apps draws all from its seed, and takes only --seed, --seeds and --json"
        );
        return apps::run(args.seed, args.seeds.unwrap_or(1), args.json, out);
    }
    ensure!(args.seeds.is_none(), "--seeds is for --goals, and for the scenario apps");
    let scenario = args.scenario(name)?;
    let report = match &args.trace {
        Some(path) => match *args.trace_node {
            [node] => run_traced(&scenario, node, path)?,
            ref nodes => trace_each(&scenario, nodes, path)?,
        },
        None => Simulation::new(&scenario).with_progress(progress()).run()?,
    };
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        print(&report, out)?;
    }
    if let Some(path) = &args.plot {
        std::fs::write(path, plot::spread(&report))
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

fn run_traced(scenario: &Scenario, node: usize, path: &Path) -> Result<Report> {
    Ok(match write_trace(scenario, node, path)? {
        Err(Error::Failed(failure)) if failure.node != node => {
            write_trace(scenario, failure.node, path)?
        }
        outcome => outcome,
    }?)
}

/// Every run of a scenario is the same, so the traces fit together.
fn trace_each(scenario: &Scenario, nodes: &[usize], path: &Path) -> Result<Report> {
    let mut outcome = None;
    for &node in nodes {
        let mut ending = OsString::from(node.to_string());
        ending.extend(path.extension().into_iter().flat_map(|own| [".".as_ref(), own]));
        outcome = Some(write_trace(scenario, node, &path.with_extension(ending))?);
    }
    Ok(outcome.context("--trace-node names no node")??)
}

/// A run that breaks a rule has a trace too.
fn write_trace(scenario: &Scenario, node: usize, path: &Path) -> Result<Result<Report, Error>> {
    let mut trace = String::new();
    let simulation = Simulation::new(scenario).with_progress(progress());
    let outcome = match simulation.with_trace(node, &mut trace).run() {
        Err(Error::Config(error)) => return Err(error.into()),
        outcome => outcome,
    };
    nostr_sansio_tokio::create_private(path)
        .and_then(|mut file| file.write_all(trace.as_bytes()))
        .with_context(|| format!("cannot write {path:?}"))?;
    eprintln!("simulate: wrote the trace of node {node} to {path:?}");
    Ok(outcome)
}

/// Says nothing during a short run. On a terminal the line is overwritten in place.
fn progress() -> impl FnMut(f64) {
    let (pause, end) = if io::stderr().is_terminal() { (1, '\r') } else { (5, '\n') };
    let mut last = Instant::now();
    move |done| {
        if last.elapsed().as_secs() >= pause {
            last = Instant::now();
            eprint!("{:3.0}% simulated{end}", done * 100.0);
        }
    }
}

fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Report { scenario, seed, dialect, nodes, hostile_nodes, links, events, .. } = report;
    writeln!(out, "{scenario}, seed {seed}, {dialect} dialect")?;
    writeln!(out, "{nodes} nodes ({hostile_nodes} hostile), {links} links, {events} events\n")?;
    let Report { reached, subscribers, .. } = report;
    writeln!(out, "reach     {} ({reached} of {subscribers})", batch::percent(report.reach))?;
    let Report { delivered, expected, events_refused, wire_bytes, .. } = report;
    writeln!(out, "delivery  {} ({delivered} of {expected})", batch::percent(report.delivery))?;
    if let Some(share) = report.background_delivery {
        writeln!(out, "others    {} of the background's deliveries", batch::percent(share))?;
    }
    if *events_refused > 0 {
        writeln!(out, "refused   {events_refused} events, by their publishers")?;
    }
    writeln!(out, "copies    {:.3} per delivery", report.copies)?;
    writeln!(out, "wire      {:.2} × the event's size ({wire_bytes} bytes)", report.wire_ratio)?;
    let (median, tail) = (report.latency_ratio, report.latency_ratio_p99);
    writeln!(out, "latency   {median:.2} × a flood at the median, {tail:.2} × at p99")?;
    if let [.., p99, max] = report.delay_ms[..] {
        let median = report.delay_ms[50];
        writeln!(out, "delay     {median:.0} ms at the median, {p99:.0} at p99, {max:.0} at most")?;
    }
    let Report { records, records_lost, link_breaks, restarts, hostile_charges, .. } = report;
    writeln!(out, "records   {records}, of which {records_lost} lost")?;
    writeln!(out, "faults    {link_breaks} link breaks, {restarts} restarts")?;
    writeln!(out, "charges   {hostile_charges} invalid messages from hostile nodes")?;
    if report.honest_unserved > 0 {
        let count = report.honest_unserved;
        writeln!(out, "unserved  {count} offers charged to honest nodes, on links at fault")?;
    }
    writeln!(out, "\npeak state of an honest node")?;
    report.peak_state.iter().try_for_each(|(name, size)| writeln!(out, "  {name:24}{size:>9}"))
}
