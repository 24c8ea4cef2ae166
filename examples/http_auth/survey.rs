//! Finds out which Redis processes hold the keys, and whether they can have lost any.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nostr_sansio::Excerpt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, InfoDict, Value, from_redis_value};

const SURVEY_TIMEOUT: Duration = Duration::from_secs(5);
const ALL_SLOTS: RangeInclusive<u16> = 0..=16_383;

type Slots = Vec<RangeInclusive<u16>>;

/// The primaries at one moment. A Redis that is not a cluster has one, with every slot.
pub struct Survey {
    pub primaries: Vec<Primary>,
}

pub struct Primary {
    /// The connection on which the rest was read.
    pub connection: MultiplexedConnection,
    pub slots: Slots,
    /// Changes with every restart.
    run_id: String,
    /// The history that it followed as a replica, whose last writes it may lack.
    promoted_from: Option<String>,
    uptime: Duration,
    knows_eviction_policy: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("maxmemory-policy is {0}, which drops keys and so admits replays: set it to noeviction")]
pub struct Evicts(Excerpt);

impl Survey {
    /// Whether the same processes have been the primaries of the same slots since `earlier`.
    pub fn continues(&self, earlier: &Self) -> bool {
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
    pub fn proven_memory(&self) -> Duration {
        let memory = |primary: &Primary| match primary.promoted_from {
            Some(_) => Duration::ZERO,
            // Uptime is a difference of whole seconds, so it can be one too many.
            None => primary.uptime.saturating_sub(Duration::from_secs(1)),
        };
        self.primaries.iter().map(memory).min().unwrap_or_default()
    }

    pub fn knows_eviction_policy(&self) -> bool {
        self.primaries.iter().all(|primary| primary.knows_eviction_policy)
    }
}

pub struct Surveyor {
    client: redis::Client,
    /// Nodes that can say where the slots are. The first is asked, and a failure moves it last.
    guides: VecDeque<ConnectionAddr>,
    connections: Vec<(ConnectionAddr, MultiplexedConnection)>,
}

impl Surveyor {
    pub fn new(client: redis::Client) -> Self {
        let guides = [client.get_connection_info().addr().clone()].into();
        Self { client, guides, connections: Vec::new() }
    }

    pub async fn survey(&mut self) -> Result<Survey> {
        let survey = tokio::time::timeout(SURVEY_TIMEOUT, self.visit_primaries()).await;
        let survey = survey.context("no answer").and_then(|survey| survey);
        if survey.is_err() {
            self.connections.clear();
            self.guides.rotate_left(1);
        }
        survey
    }

    async fn visit_primaries(&mut self) -> Result<Survey> {
        let guide = self.guides[0].clone();
        let layout = read_layout(&mut self.connect(&guide).await?, &guide).await?;
        let (mut primaries, mut guides) = (Vec::new(), VecDeque::new());
        for (address, slots) in layout {
            let primary = inspect(self.connect(&address).await?, slots).await;
            primaries.push(primary.with_context(|| address.to_string())?);
            guides.push_back(address);
        }
        guides.push_back(self.client.get_connection_info().addr().clone());
        self.guides = guides;
        self.connections.retain(|(address, _)| self.guides.contains(address));
        Ok(Survey { primaries })
    }

    async fn connect(&mut self, address: &ConnectionAddr) -> Result<MultiplexedConnection> {
        if let Some((_, connection)) = self.connections.iter().find(|(to, _)| to == address) {
            return Ok(connection.clone());
        }
        let settings = self.client.get_connection_info().clone().set_addr(address.clone());
        // The claim timeout and the survey timeout bound every wait.
        let patient =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = redis::Client::open(settings)?
            .get_multiplexed_async_connection_with_config(&patient)
            .await
            .with_context(|| address.to_string())?;
        self.connections.push((address.clone(), connection.clone()));
        Ok(connection)
    }
}

/// Each primary's address and slots, in a fixed order.
async fn read_layout(
    connection: &mut MultiplexedConnection,
    guide: &ConnectionAddr,
) -> Result<Vec<(ConnectionAddr, Slots)>> {
    if info(connection, "cluster").await?.get::<u8>("cluster_enabled") != Some(1) {
        return Ok(vec![(guide.clone(), vec![ALL_SLOTS])]);
    }
    let rows: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
    let mut layout = BTreeMap::<(String, u16), Slots>::new();
    for row in rows {
        let [first, last, Value::Array(node), ..] = &row[..] else { bail!("bad CLUSTER SLOTS") };
        let node = from_redis_value(Value::Array(node.iter().take(2).cloned().collect()))?;
        let slots = from_redis_value(first.clone())?..=from_redis_value(last.clone())?;
        layout.entry(node).or_default().push(slots);
    }
    ensure!(!layout.is_empty(), "the cluster has no slots assigned");
    let locate = |((host, port), slots)| Ok((sibling(guide, host, port)?, slots));
    layout.into_iter().map(locate).collect()
}

/// The address of another node, with the guide's TLS settings. No host means the guide's.
fn sibling(guide: &ConnectionAddr, new_host: String, new_port: u16) -> Result<ConnectionAddr> {
    let mut address = guide.clone();
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
        &mut address
    else {
        bail!("a cluster must be reached over TCP");
    };
    *port = new_port;
    if !new_host.is_empty() {
        *host = new_host;
    }
    Ok(address)
}

async fn inspect(mut connection: MultiplexedConnection, slots: Slots) -> Result<Primary> {
    // Hosted services often switch `CONFIG` off, and `INFO` has the policy too.
    let memory = info(&mut connection, "memory").await.ok();
    let policy = memory.and_then(|memory| memory.get::<String>("maxmemory_policy"));
    if let Some(policy) = policy.as_ref().filter(|policy| *policy != "noeviction") {
        bail!(Evicts(Excerpt::new(policy)));
    }
    let server = info(&mut connection, "server").await?;
    let replication = info(&mut connection, "replication").await?;
    ensure!(replication.get::<String>("role").as_deref() == Some("master"), "it is a replica");
    Ok(Primary {
        connection,
        slots,
        run_id: server.get("run_id").context("INFO has no run_id to tell a restart by")?,
        promoted_from: (replication.get::<String>("master_replid2"))
            .filter(|id| id.bytes().any(|digit| digit != b'0')),
        uptime: Duration::from_secs(server.get("uptime_in_seconds").unwrap_or(0)),
        knows_eviction_policy: policy.is_some(),
    })
}

async fn info(connection: &mut MultiplexedConnection, section: &str) -> Result<InfoDict> {
    let info = redis::cmd("INFO").arg(section).query_async(connection).await;
    info.with_context(|| format!("INFO {section}"))
}
