//! Why a trace cannot be written, read or replayed.

use alloc::string::String;

use super::format::VERSION;
use crate::error::Excerpt;

/// A failure to write, read or replay a trace.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// The first line is not a trace header.
    #[error("not a trace: its first line is not a trace header")]
    NotATrace,
    /// A later release wrote it, in a format that this one does not know.
    #[error("the trace has format version {0}, and this release reads up to {VERSION}")]
    UnknownVersion(u64),
    /// It is a trace of another machine.
    #[error("the trace is of `{found}`, not of `{expected}`")]
    #[non_exhaustive]
    WrongMachine {
        /// The name in its header.
        found: Excerpt,
        /// The [name](super::Traceable::NAME) of the machine that it was opened for.
        expected: &'static str,
    },
    /// The machine refuses the recorded config.
    #[error("the recorded config is refused: {0}")]
    Config(Excerpt),
    /// A line cannot be read. The steps before it are sound.
    #[error("line {line} of the trace is damaged: {detail}")]
    #[non_exhaustive]
    Damaged {
        /// Counted from 1.
        line: usize,
        /// What is wrong with it.
        detail: Excerpt,
    },
    /// The replay did something else than the recording.
    #[error(transparent)]
    Diverged(#[from] Divergence),
    /// A config, input or action has no JSON form, as with a map whose keys are lists.
    #[error("cannot be written as JSON: {0}")]
    Unwritable(Excerpt),
}

impl TraceError {
    pub(super) fn unwritable(error: serde_json::Error) -> Self {
        Self::Unwritable(Excerpt::new(error))
    }

    pub(super) fn damaged(line: usize, error: &serde_json::Error) -> Self {
        // Each line is parsed alone, so the parser's own position would mislead.
        let message = alloc::format!("{error}");
        let detail = message.rsplit_once(" at line ").map_or(&*message, |(detail, _)| detail);
        Self::Damaged { line, detail: Excerpt::new(detail) }
    }
}

/// The first point of a step at which its replay differs from its recording.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("step {step} differs: the recording has {recorded}, and the replay has {replayed}")]
#[non_exhaustive]
pub struct Divergence {
    /// The step's [number](super::Step::number).
    pub step: usize,
    /// The index of the first action that differs, or `None` if only the next deadline does.
    pub action: Option<usize>,
    /// What was recorded there, safe to log.
    pub recorded: String,
    /// What the replay gave instead, safe to log.
    pub replayed: String,
}
