//! Carries out commands on a timeline.

use std::io::{self, BufRead, Write};

use crate::command::{Breakpoint, Command, HELP};
use crate::story;
use step::item::Item;
use step::text::join;
use step::timeline::{Change, Step, Timeline};

pub struct Session<'a, W> {
    timeline: &'a Timeline,
    /// The number of the step last shown, or 0 before the first.
    at: usize,
    breakpoints: Vec<Breakpoint>,
    out: W,
}

impl<'a, W: Write> Session<'a, W> {
    pub fn new(timeline: &'a Timeline, out: W) -> Self {
        Self { timeline, at: 0, breakpoints: Vec::new(), out }
    }

    /// Reads commands to their end, and returns false if a script held one that was refused.
    pub fn run(mut self, mut commands: impl BufRead, is_terminal: bool) -> io::Result<bool> {
        let (mut line, mut is_empty, mut understood) = (Vec::new(), true, true);
        if is_terminal {
            writeln!(self.out, "Enter shows the next step, and `help` the other commands.")?;
        }
        loop {
            if is_terminal {
                write!(self.out, "({}/{}) ", self.at, self.timeline.steps.len())?;
            }
            self.out.flush()?;
            line.clear();
            if commands.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_start_matches('\u{feff}').trim();
            if line.starts_with('#') || line.is_empty() && !is_terminal {
                continue;
            }
            is_empty = false;
            match Command::parse(line, self.timeline) {
                Ok(Command::Quit) => break,
                Ok(command) => self.execute(command)?,
                Err(error) => {
                    eprintln!("error: {error}");
                    understood = is_terminal;
                }
            }
        }
        if is_empty && !is_terminal {
            self.execute(Command::List)?;
        }
        Ok(understood)
    }

    fn execute(&mut self, command: Command) -> io::Result<()> {
        let (timeline, last) = (self.timeline, self.timeline.steps.len());
        let (ahead, behind) = (self.at + 1..=last, (0..self.at).rev());
        match command {
            Command::Next(_) if self.at == last => writeln!(self.out, "end of the trace"),
            Command::Back(_) if self.at == 0 => self.goto(0),
            Command::Next(steps) => self.walk(ahead.take(steps)),
            Command::Back(steps) => self.walk(behind.take(steps)),
            Command::Goto(step) => self.goto(step),
            Command::Continue => self.skip(ahead, last),
            Command::Reverse => self.skip(behind, 0),
            Command::Break(breakpoint) => {
                let line = breakpoint.describe(timeline);
                self.breakpoints.push(breakpoint);
                writeln!(self.out, "{line}")
            }
            Command::Breakpoints if self.breakpoints.is_empty() => self.execute(Command::Clear),
            Command::Breakpoints => {
                let lines = self.breakpoints.iter().map(|breakpoint| breakpoint.describe(timeline));
                writeln!(self.out, "{}", join(lines, "\n"))
            }
            Command::Clear => {
                self.breakpoints.clear();
                writeln!(self.out, "no breakpoints")
            }
            Command::State => {
                writeln!(self.out, "state after step {}", self.at)?;
                let state = timeline.state_after(self.at);
                state.iter().try_for_each(|(name, value)| writeln!(self.out, "  {name} {value}"))
            }
            Command::Show => match self.step(self.at) {
                Some(step) => self.print(step, true),
                None => self.goto(0),
            },
            Command::List => timeline.steps.iter().try_for_each(|step| self.print(step, false)),
            Command::Why(event) => self.why(&event),
            Command::Help => writeln!(self.out, "{HELP}"),
            Command::Quit => Ok(()),
        }
    }

    fn step(&self, number: usize) -> Option<&'a Step> {
        self.timeline.steps.get(number.checked_sub(1)?)
    }

    fn stops_at(&self, number: usize) -> bool {
        self.step(number).is_some_and(|step| self.breakpoints.iter().any(|it| it.stops_at(step)))
    }

    fn goto(&mut self, number: usize) -> io::Result<()> {
        self.at = number;
        match self.step(number) {
            Some(step) => self.print(step, false),
            None => writeln!(self.out, "start of the trace"),
        }
    }

    fn walk(&mut self, numbers: impl Iterator<Item = usize>) -> io::Result<()> {
        for number in numbers {
            self.goto(number)?;
            if self.stops_at(number) {
                break;
            }
        }
        Ok(())
    }

    fn skip(&mut self, mut numbers: impl Iterator<Item = usize>, end: usize) -> io::Result<()> {
        let stop = numbers.find(|&number| self.stops_at(number));
        if stop.is_none() {
            writeln!(self.out, "no breakpoint was reached")?;
        }
        self.goto(stop.unwrap_or(end))
    }

    fn print(&mut self, step: &Step, in_full: bool) -> io::Result<()> {
        let node = step.node.as_ref().map_or(String::new(), |node| format!(", at {node}"));
        let source = if step.is_as_recorded { ", as recorded" } else { "" };
        writeln!(self.out, "step {} at {}{node}{source}", step.number, step.time)?;
        for (at, item) in step.items().enumerate() {
            writeln!(self.out, "  {:<6}{}", if at == 0 { "in" } else { "out" }, item.line())?;
            if in_full {
                item.detail.lines().try_for_each(|line| writeln!(self.out, "{:10}{line}", ""))?;
            }
        }
        if let Some(replayed) = &step.replayed {
            let lines = replayed.iter().map(Item::line);
            let mut lines = lines.chain(replayed.is_empty().then(|| "no action".into()));
            lines.try_for_each(|line| writeln!(self.out, "  now   {line}"))?;
        }
        if !step.changes.is_empty() && !step.ends_the_replay {
            let change = |Change { name, from, to }: &_| format!("{name} {from} -> {to}");
            writeln!(self.out, "  state {}", join(step.changes.iter().map(change), ", "))?;
        }
        step.fault.iter().try_for_each(|fault| writeln!(self.out, "  FAULT {fault}"))
    }

    fn why(&mut self, event: &str) -> io::Result<()> {
        let (summary, story) = story::tell(self.timeline, event);
        writeln!(self.out, "event {event}")?;
        summary.iter().try_for_each(|line| writeln!(self.out, "  {line}"))?;
        writeln!(self.out)?;
        story.iter().try_for_each(|scene| writeln!(self.out, "  {}", scene.line()))
    }
}
