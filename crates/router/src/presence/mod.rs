//! SIP presence: from a JSON update to a row and a refresh, or to a PUBLISH.
//!
//! Each output sits out its own outages, so whoever waits for one gets an answer only once the
//! work is done or has been refused.

mod bodies;
mod database;
mod order;
mod publish;
mod refresh;
mod update;

use std::sync::Arc;

use futures_util::future::try_join_all;

use self::database::Database;
pub use self::database::DatabaseUrl;
use self::publish::Publisher;
pub use self::publish::Target;
pub use self::refresh::Refresh;
use self::refresh::Refresher;
pub use self::update::{Package, Rules, Update};
use crate::config;
use crate::event::Stamp;
use crate::fault::Fault;
use crate::metrics::Metrics;
use crate::rpc::Rpc;

pub struct Presence {
    database: Option<Database>,
    publishers: Vec<Publisher>,
    refreshers: Vec<Refresher>,
}

impl Presence {
    pub async fn start(
        config: &config::Presence,
        servers: &[Rpc],
        metrics: &Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        let database = match &config.db_url {
            Some(url) => Some(Database::start(url, &config.table, metrics).await?),
            None => None,
        };
        let publisher = |target| Publisher::start(target, config.timeout, metrics);
        let refresher = |rpc| Refresher::start(rpc, config.server, metrics);
        Ok(Self {
            database,
            publishers: config.publish_urls.iter().map(publisher).collect(),
            refreshers: servers.iter().map(refresher).collect(),
        })
    }

    /// Carries out what one route asked for. Watchers are refreshed only after the commit.
    pub async fn apply(
        &self,
        stamp: Stamp,
        updates: &[Arc<Update>],
        refreshes: &[Refresh],
    ) -> Result<(), Fault> {
        if let (Some(database), [_, ..]) = (&self.database, updates) {
            database.write(stamp, updates).await?;
        }
        let publishes = self.publishers.iter().flat_map(|publisher| {
            updates.iter().map(move |update| publisher.publish(stamp, update))
        });
        try_join_all(publishes).await?;
        let refreshes = self
            .refreshers
            .iter()
            .flat_map(|refresher| refreshes.iter().map(|refresh| refresher.refresh(refresh)));
        try_join_all(refreshes).await.map(drop)
    }
}
