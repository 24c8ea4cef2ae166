//! Finds out which Redis processes hold the keys, and whether they can have lost any.

use std::collections::VecDeque;
use std::time::Duration;

use nostr_sansio::Excerpt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, InfoDict};

use super::error::Fault;
use super::layout::{self, Slots};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The primaries at one moment. A Redis that is not a cluster has one, with every slot.
#[derive(Clone)]
pub(super) struct Survey {
    pub(super) primaries: Vec<Primary>,
}

#[derive(Clone)]
pub(super) struct Primary {
    pub(super) address: ConnectionAddr,
    /// The connection on which the rest was read.
    pub(super) connection: MultiplexedConnection,
    pub(super) slots: Slots,
    /// Changes with every restart.
    run_id: String,
    /// The history that it followed as a replica, whose last writes it may lack.
    promoted_from: Option<String>,
    uptime: Duration,
    knows_eviction_policy: bool,
}

impl Survey {
    /// Whether the same processes have been the primaries of the same slots since `earlier`.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        self.primaries.len() == earlier.primaries.len()
            && self.primaries.iter().zip(&earlier.primaries).all(|(new, old)| {
                // Redis forgets an old promotion in time, which loses no keys.
                let not_promoted =
                    new.promoted_from.is_none() || new.promoted_from == old.promoted_from;
                new.run_id == old.run_id && new.slots == old.slots && not_promoted
            })
    }

    /// How long every primary has kept all of its keys. Redis does not say when a replica was
    /// promoted, so that counts as just now.
    pub(super) fn proven_memory(&self) -> Duration {
        let memory = |primary: &Primary| match primary.promoted_from {
            Some(_) => Duration::ZERO,
            // Uptime is a difference of whole seconds, so it can be one too many.
            None => primary.uptime.saturating_sub(Duration::from_secs(1)),
        };
        self.primaries.iter().map(memory).min().unwrap_or_default()
    }

    pub(super) fn knows_eviction_policy(&self) -> bool {
        self.primaries.iter().all(|primary| primary.knows_eviction_policy)
    }
}

pub(super) struct Surveyor {
    client: redis::Client,
    /// Nodes that can say where the slots are. The first is asked, and a failure moves it last.
    guides: VecDeque<ConnectionAddr>,
    connections: Vec<(ConnectionAddr, MultiplexedConnection)>,
}

impl Surveyor {
    pub(super) fn new(client: redis::Client) -> Self {
        let guides = [client.get_connection_info().addr().clone()].into();
        Self { client, guides, connections: Vec::new() }
    }

    pub(super) async fn survey(&mut self) -> Result<Survey, Fault> {
        let survey = in_time(self.visit_primaries()).await;
        if survey.is_err() {
            self.connections.clear();
            self.guides.rotate_left(1);
        }
        survey
    }

    async fn visit_primaries(&mut self) -> Result<Survey, Fault> {
        let guide = self.guides[0].clone();
        let mut connection = self.connect(&guide).await?;
        let layout = match info(&mut connection, "cluster").await?.get("cluster_enabled") {
            Some(1_u8) => layout::of_cluster(&mut connection, &guide).await?,
            _ => vec![(guide, Slots::all())],
        };
        let mut primaries = Vec::new();
        for (address, slots) in layout {
            let primary = inspect(address.clone(), self.connect(&address).await?, slots).await;
            primaries.push(primary.map_err(|fault| fault.at(&address))?);
        }
        self.guides = primaries.iter().map(|primary| primary.address.clone()).collect();
        self.guides.push_back(self.client.get_connection_info().addr().clone());
        self.connections.retain(|(address, _)| self.guides.contains(address));
        Ok(Survey { primaries })
    }

    async fn connect(&mut self, address: &ConnectionAddr) -> Result<MultiplexedConnection, Fault> {
        if let Some((_, connection)) = self.connections.iter().find(|(to, _)| to == address) {
            return Ok(connection.clone());
        }
        let settings = self.client.get_connection_info().clone().set_addr(address.clone());
        // The claim timeout and `in_time` bound every wait.
        let patient =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = redis::Client::open(settings)?
            .get_multiplexed_async_connection_with_config(&patient)
            .await
            .map_err(|error| Fault::from(error).at(address))?;
        self.connections.push((address.clone(), connection.clone()));
        Ok(connection)
    }
}

async fn inspect(
    address: ConnectionAddr,
    mut connection: MultiplexedConnection,
    slots: Slots,
) -> Result<Primary, Fault> {
    // Hosted services often switch `CONFIG` off, and `INFO` has the policy too.
    let memory = info(&mut connection, "memory").await.ok();
    let policy = memory.and_then(|memory| memory.get::<String>("maxmemory_policy"));
    if let Some(policy) = policy.as_ref().filter(|policy| *policy != "noeviction") {
        return Err(Fault::Evicts(Excerpt::new(policy)));
    }
    let server = info(&mut connection, "server").await?;
    let replication = info(&mut connection, "replication").await?;
    if replication.get::<String>("role").as_deref() != Some("master") {
        return Err(Fault::Replica);
    }
    Ok(Primary {
        address,
        connection,
        slots,
        run_id: server.get("run_id").ok_or(Fault::NoRunId)?,
        promoted_from: (replication.get::<String>("master_replid2"))
            .filter(|id| id.bytes().any(|digit| digit != b'0')),
        uptime: Duration::from_secs(server.get("uptime_in_seconds").unwrap_or(0)),
        knows_eviction_policy: policy.is_some(),
    })
}

pub(super) async fn info(
    connection: &mut MultiplexedConnection,
    section: &'static str,
) -> Result<InfoDict, Fault> {
    let info = redis::cmd("INFO").arg(section).query_async(connection).await;
    info.map_err(|error| Fault::Info(section, error))
}

pub(super) async fn in_time<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    tokio::time::timeout(TIMEOUT, work).await.unwrap_or(Err(Fault::NoAnswer))
}
