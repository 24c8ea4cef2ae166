//! One thread's connection, which blocks, has deadlines, and comes back after it is lost.

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use rustls::{ClientConfig, RootCertStore, crypto};
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{AsyncMessage, Client, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result};
use crate::statement::Statement;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Somewhat over the server's own limit on a statement, so that this is for a server that has frozen.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const PROBE_EVERY: Duration = Duration::from_secs(3);

/// Every statement has an index that gives its rows in order, and none is long enough to gain from
/// compiling or from workers. The probes free the locks of a node whose host has vanished. An `OK` must
/// outlast a crash, whatever the server's default.
const SESSION: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET random_page_cost = 1;
    SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET statement_timeout = '15s'; SET client_min_messages = warning;
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 3; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

/// Where the database is, and how to log in.
pub(crate) struct Address {
    config: tokio_postgres::Config,
    tls: MakeRustlsConnect,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        // The client lacks libpq's name for what is done here whenever there is TLS.
        let url = url.replace("sslmode=verify-full", "sslmode=require");
        let mut config: tokio_postgres::Config = url.parse()?;
        // To fall back on plain text would let anybody on the way read the password and the messages.
        if config.get_ssl_mode() == SslMode::Prefer {
            config.ssl_mode(if is_local(&config) { SslMode::Disable } else { SslMode::Require });
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("nostr-sansio");
        }
        config.keepalives_idle(PROBE_EVERY).keepalives_interval(PROBE_EVERY).keepalives_retries(3);
        let mut roots = RootCertStore::empty();
        if config.get_ssl_mode() != SslMode::Disable {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let tls = ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

fn is_local(config: &tokio_postgres::Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

pub(crate) struct Connection {
    client: Client,
    /// It is `None` only during the drop.
    runtime: Option<Runtime>,
}

impl Connection {
    /// `woken` is told of each `NOTIFY`, and of the connection's end.
    pub(crate) fn open(address: &Address, woken: Arc<Notify>) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let connecting = address.config.connect(address.tls.clone());
        let (client, mut socket) = runtime.block_on(within(CONNECT_TIMEOUT, connecting))?;
        runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(_) = message {
                    woken.notify_one();
                }
            }
            woken.notify_one();
        });
        let connection = Self { client, runtime: Some(runtime) };
        connection.run_script(SESSION)?;
        Ok(connection)
    }

    pub(crate) fn run(&self, statement: &Statement) -> Result<Vec<Row>> {
        self.block_on(within(ANSWER_TIMEOUT, self.query(statement)))
    }

    /// Runs statements in order, in one round trip.
    pub(crate) fn run_all(&self, statements: &[Statement]) -> Result<Vec<Vec<Row>>> {
        let all = try_join_all(statements.iter().map(|statement| self.query(statement)));
        self.block_on(within(ANSWER_TIMEOUT, all))
    }

    /// Runs any number of statements that have no values.
    pub(crate) fn run_script(&self, script: &str) -> Result<()> {
        self.block_on(within(ANSWER_TIMEOUT, self.client.batch_execute(script)))
    }

    /// Reads the socket while it waits.
    pub(crate) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("it is there until the drop").block_on(future)
    }

    async fn query(&self, statement: &Statement) -> Result<Vec<Row>, tokio_postgres::Error> {
        self.client.query_typed(&statement.sql, &statement.values()).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A plain drop would panic on the thread of another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    match timeout(limit, work).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Error::Database(format!("no answer in {} s", limit.as_secs()))),
    }
}

/// A connection that is made when it is needed, and given up after any failure.
pub(crate) struct Session {
    address: Arc<Address>,
    connection: Option<Connection>,
}

impl Session {
    pub(crate) fn new(address: Arc<Address>) -> Self {
        Self { address, connection: None }
    }

    /// Runs the statements that begin a transaction, and then `work` on their rows, which must end it.
    /// An idle connection may have died unnoticed, so the beginning is tried again on a new one.
    pub(crate) fn transact<T>(
        &mut self,
        begin: &[Statement],
        work: impl FnOnce(&Connection, Vec<Vec<Row>>) -> Result<T>,
    ) -> Result<T> {
        let idle = self.connection.take();
        let (connection, rows) = match idle.map(|idle| (idle.run_all(begin), idle)) {
            Some((Ok(rows), idle)) => (idle, rows),
            failed => {
                drop(failed);
                let new = Connection::open(&self.address, Arc::default())?;
                let rows = new.run_all(begin)?;
                (new, rows)
            }
        };
        let result = work(&connection, rows)?;
        self.connection = Some(connection);
        Ok(result)
    }

    /// Runs `work` outside any transaction.
    pub(crate) fn with<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.transact(&[Statement::new("SELECT")], |connection, _| work(connection))
    }
}
