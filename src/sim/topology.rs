//! The shapes that a network can have.

use alloc::vec::Vec;

use crate::error::ConfigError;

/// The shape of the network. Nodes are numbered from zero.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// A connected random graph in which nearly every node has `degree` links.
    Random,
    /// A circle, with each node linked to the `degree / 2` nearest on either side.
    Ring,
    /// Node 0 is linked to every other, and they to nobody else.
    Star,
    /// Random graphs of consecutive nodes, each joined to the next by `degree` links. Links inside
    /// one are drawn from the lowest fifth of the latency range.
    Clustered {
        /// How many.
        clusters: usize,
    },
    /// Exactly these links.
    Edges(Vec<(usize, usize)>),
}

impl Topology {
    pub(super) fn validate(&self, nodes: usize, degree: usize) -> Result<(), ConfigError> {
        let require_degree = || {
            let fits = (2..nodes.min(1_025)).contains(&degree);
            ConfigError::require(fits, "degree", "must be from 2 to 1,024, and less than `nodes`")
        };
        match self {
            Self::Random | Self::Ring => require_degree(),
            Self::Star => Ok(()),
            Self::Clustered { clusters } => {
                let fits = (1..=nodes).contains(clusters);
                ConfigError::require(fits, "topology.clusters", "must be from 1 to `nodes`")?;
                require_degree()
            }
            Self::Edges(edges) => ConfigError::require(
                edges.iter().all(|&(a, b)| a != b && a.max(b) < nodes),
                "topology",
                "must only link two different nodes that exist",
            ),
        }
    }
}
