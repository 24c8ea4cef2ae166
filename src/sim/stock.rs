//! The node that a scenario gets unless it brings its own.

use alloc::boxed::Box;

use super::hostile::HostileNode;
use super::mesh_node::MeshNode;
use super::{Attack, Node, Setup};
use crate::error::ConfigError;

impl Setup {
    /// A [`Mesh`](crate::mesh::Mesh), which carries out its attack if it has one.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn into_node(self) -> Result<Box<dyn Node>, ConfigError> {
        let node = MeshNode::new(&self)?;
        Ok(match self.attack {
            None | Some(Attack::Custom) => Box::new(node),
            Some(attack) => Box::new(HostileNode::new(node, attack, &self)),
        })
    }
}
