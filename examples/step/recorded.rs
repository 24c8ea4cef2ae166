//! A trace's lines as they were written, for where a replay cannot stand in for them.

use serde::Deserialize;
use serde_json::Value;

pub struct Recorded {
    pub at: u64,
    pub unix: u64,
    pub input: Value,
    /// `None` if the machine never returned from the step.
    pub actions: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Line {
    Input { at: u64, unix: u64, input: Value },
    Outcome { actions: Vec<Value> },
}

pub fn lines(trace: &[u8]) -> impl Iterator<Item = &[u8]> {
    trace.split(|&byte| byte == b'\n')
}

/// The steps up to the first line that is damaged, and that line's number. A last line that was cut
/// off is no damage.
pub fn steps(trace: &[u8]) -> (Vec<Recorded>, Option<usize>) {
    let mut steps = Vec::<Recorded>::new();
    let mut lines = (1..).zip(lines(trace)).skip(1).peekable();
    while let Some((number, line)) = lines.next() {
        match (serde_json::from_slice(line), steps.last_mut()) {
            (Ok(Line::Input { at, unix, input }), _) => {
                steps.push(Recorded { at, unix, input, actions: None });
            }
            (Ok(Line::Outcome { actions }), Some(step)) if step.actions.is_none() => {
                step.actions = Some(actions);
            }
            _ if line.trim_ascii().is_empty() || lines.peek().is_none() => {}
            _ => return (steps, Some(number)),
        }
    }
    (steps, None)
}
