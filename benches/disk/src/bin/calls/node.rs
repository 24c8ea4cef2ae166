//! A node that serves clients, on a thread of its own.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use nostr_sansio::provider::Config;
use nostr_sansio::{Rate, store};
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::Node;
use tokio::runtime::{Builder, Runtime};

pub struct Running {
    node: Node,
    runtime: Runtime,
}

/// It keeps every event, and takes them as fast as it can.
fn lift_limits(config: &mut Config) {
    if let Some(store) = &mut config.store {
        *store = store::Config::up_to(usize::MAX);
    }
    let unlimited = Rate { burst: u32::MAX, per_second: u32::MAX };
    let server = config.server.get_or_insert_default();
    (server.work_rate, server.request_rate) = (unlimited, unlimited);
}

impl Running {
    pub fn start(disk: Option<PathBuf>, cores: Option<NonZeroUsize>) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let mut builder = Node::builder().serve("127.0.0.1:0").local_only().configure(lift_limits);
        if let Some(directory) = disk {
            builder = builder.disk(Disk::open(directory, Default::default())?);
        }
        if let Some(cores) = cores {
            builder = builder.verify_on_threads(cores);
        }
        Ok(Self { node: runtime.block_on(builder.start())?, runtime })
    }

    pub fn url(&self) -> String {
        format!("ws://{}", self.node.server_address().expect("it serves"))
    }

    /// Runs a task beside the node's, as an application would.
    pub fn call<T, F>(&self, call: impl FnOnce(Node) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.runtime.block_on(self.runtime.spawn(call(self.node.clone())))?
    }
}
