//! What a source can do beyond its roles.

use alloc::string::String;
use core::fmt;

/// One of the constants of [`Route`](super::Route), or a label of the embedder's own for a
/// [`SourceRule`](super::SourceRule) to select by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(from = "String", into = "String"))]
pub struct Capability(pub(super) Sort);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sort {
    HashtreeFetch,
    Vet,
    List,
    Marks,
    Shared,
    OnRequest,
    Label(String),
}

impl Capability {
    /// The capability that has this name in a config file or a trace. Any name that the router does
    /// not know is a label.
    pub fn named(name: impl Into<String>) -> Self {
        let name = name.into();
        let known = [
            Sort::HashtreeFetch,
            Sort::Vet,
            Sort::List,
            Sort::Marks,
            Sort::Shared,
            Sort::OnRequest,
        ];
        let found = known.into_iter().map(Self).find(|known| known.name() == name);
        found.unwrap_or(Self(Sort::Label(name)))
    }

    fn name(&self) -> &str {
        match &self.0 {
            Sort::HashtreeFetch => "hashtree.fetch",
            Sort::Vet => "index.vet",
            Sort::List => "index.list",
            Sort::Marks => "index.marks",
            Sort::Shared => "index.shared",
            Sort::OnRequest => "route.on-request",
            Sort::Label(label) => label,
        }
    }
}

impl From<String> for Capability {
    fn from(name: String) -> Self {
        Self::named(name)
    }
}

impl From<Capability> for String {
    fn from(capability: Capability) -> Self {
        capability.name().into()
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
