//! The one writer of the presentity table. What gathers during a commit is the next batch.

mod connection;
mod plan;
mod table;
mod url;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::runtime::{Builder, Handle};

use self::plan::{Plan, Stamped};
use self::table::Table;
pub use self::url::DatabaseUrl;
use super::Update;
use super::order::Order;
use crate::event::Stamp;
use crate::fault::Fault;
use crate::metrics::Metrics;
use crate::outage::Peer;
use crate::shards::{Job, Jobs, Shards};

/// Keeps the SIP server's own writes from waiting long behind one of ours.
const LARGEST_BATCH: usize = 1024;
const REMEMBERED_SLOTS: usize = 200_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this, a server that has gone silent is connected to again.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);

/// One message's updates, which are committed together.
type Write = (Stamp, Vec<Arc<Update>>);

pub struct Database(Shards<Write>);

impl Database {
    pub async fn start(
        url: &DatabaseUrl,
        name: &str,
        metrics: &Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        let peer = Peer::new(format!("database {url}"));
        metrics.watch(&peer);
        let writer = Writer {
            url: url.clone(),
            name: name.into(),
            table: None,
            order: Order::new(REMEMBERED_SLOTS),
            peer,
            metrics: metrics.clone(),
        };
        let thread = own_thread().context("cannot start the database's thread")?;
        let writer = thread.spawn(writer.with_first_connection()).await??;
        let _there = thread.enter();
        Ok(Self(Shards::one(|jobs| writer.run(jobs))))
    }

    pub async fn write(&self, stamp: Stamp, updates: &[Arc<Update>]) -> Result<(), Fault> {
        self.0.submit((), (stamp, updates.to_vec())).await
    }
}

/// There, no statement waits for the routes that are filling the next batch.
fn own_thread() -> std::io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

struct Unusable {
    why: String,
    /// It is more than another program's lock.
    lasting: bool,
}

struct Writer {
    url: DatabaseUrl,
    name: String,
    /// Dropped after any error, which rolls back and unlocks.
    table: Option<Table>,
    order: Order,
    peer: Arc<Peer>,
    metrics: Arc<Metrics>,
}

impl Writer {
    /// A server may yet come up, but a file that cannot be used is a mistake in the config.
    async fn with_first_connection(mut self) -> anyhow::Result<Self> {
        let url = &self.url;
        match self.connect().await {
            Ok(table) => self.table = Some(table),
            Err(Unusable { lasting: true, why }) if url.is_file() => {
                bail!("db_url: cannot use {url}: {why}; give the file that the SIP server uses")
            }
            Err(Unusable { why, .. }) => self.peer.failed(&why),
        }
        Ok(self)
    }

    async fn run(mut self, mut jobs: Jobs<Write>) {
        let mut batch = Vec::new();
        while jobs.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
            self.write(std::mem::take(&mut batch)).await;
        }
    }

    /// A batch that the database refuses is halved until the message at fault stands alone.
    async fn write(&mut self, batch: Vec<Job<Write>>) {
        let mut parts = vec![batch];
        while let Some(mut part) = parts.pop() {
            match self.until_answered(&part).await {
                Err(_) if part.len() > 1 => parts.extend([part.split_off(part.len() / 2), part]),
                outcome => part.into_iter().for_each(|job| _ = job.done.send(outcome.clone())),
            }
        }
    }

    async fn until_answered(&mut self, batch: &[Job<Write>]) -> Result<(), Fault> {
        let mut updates: Vec<Stamped<'_>> = (batch.iter().map(|job| &job.work))
            .flat_map(|(stamp, updates)| updates.iter().map(|update| (*stamp, &**update)))
            .collect();
        updates.sort_by_key(|&(stamp, _)| stamp);
        let mut failures = 0;
        loop {
            let was_open = self.table.is_some();
            let outcome = self.commit(&updates).await;
            // Servers close connections that are idle, which is no outage.
            if was_open && matches!(outcome, Err(Fault::Outage(_))) {
                continue;
            }
            if let Some(outcome) = self.peer.judge(outcome, &mut failures).await {
                return outcome;
            }
        }
    }

    async fn connect(&self) -> Result<Table, Unusable> {
        match tokio::time::timeout(CONNECT_TIMEOUT, Table::open(&self.url, &self.name)).await {
            Ok(Ok(table)) => Ok(table),
            Ok(Err(error)) => Err(Unusable {
                lasting: !connection::is_busy(&error),
                why: connection::cause(&error),
            }),
            Err(_) => {
                Err(Unusable { lasting: false, why: format!("no answer in {CONNECT_TIMEOUT:?}") })
            }
        }
    }

    async fn commit(&mut self, updates: &[Stamped<'_>]) -> Result<(), Fault> {
        let mut table = match self.table.take() {
            Some(table) => table,
            None => self.connect().await.map_err(|unusable| Fault::Outage(unusable.why))?,
        };
        let order = &self.order;
        let transaction = async {
            table.begin().await?;
            let plan = Plan::new(updates, table.rows_for(updates).await?, order);
            table.delete(&plan.delete).await?;
            table.upsert(&plan.write).await?;
            table.commit().await.map(|()| plan)
        };
        let plan = tokio::time::timeout(TRANSACTION_TIMEOUT, transaction)
            .await
            .map_err(|_| Fault::Outage(format!("no answer in {TRANSACTION_TIMEOUT:?}")))?
            .map_err(|error| connection::judge(&error))?;
        self.table = Some(table);
        plan.accepted.iter().for_each(|&(stamp, update)| self.order.record(update, stamp));
        self.metrics.commits.add(1);
        self.metrics.rows.add(plan.write.len());
        self.metrics.stale.add(updates.len() - plan.accepted.len());
        Ok(())
    }
}
