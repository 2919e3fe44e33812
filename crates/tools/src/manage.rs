//! `weir create` and `weir delete`.

use anyhow::{Context, ensure};
use reqwest::{StatusCode, Url};

use crate::api::{Api, Refusal, Stats};
use crate::cluster::{Cluster, Nodes};
use crate::flags;

/// The channel that KubeMQ and AMQP clients see as a queue.
const QUEUE: &str = "default";

/// Create a topic, a channel or a queue
#[derive(Debug, clap::Args)]
pub struct Create {
    #[command(flatten)]
    target: Target,
}

/// Delete a topic, a channel or a queue, with its messages
#[derive(Debug, clap::Args)]
pub struct Delete {
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, clap::Args)]
struct Target {
    /// The topic, or the queue
    #[arg(value_parser = flags::name)]
    topic: String,
    /// One of its channels
    #[arg(value_parser = flags::name)]
    channel: Option<String>,
    /// Mean a queue: a topic with the channel `default`
    #[arg(long, conflicts_with = "channel")]
    queue: bool,
    #[command(flatten)]
    cluster: Cluster,
}

impl Target {
    fn channel(&self) -> Option<&str> {
        self.channel.as_deref().or(self.queue.then_some(QUEUE))
    }

    /// The lookupds come first, or they would hand a deleted channel to the next node.
    async fn servers(&self) -> anyhow::Result<(Nodes, Vec<Url>)> {
        let nodes = self.cluster.open()?;
        let (found, failures) = nodes.find(Some(&self.topic)).await;
        if let Some(failure) = failures.into_iter().next() {
            return Err(failure.context("nothing was changed"));
        }
        Ok((nodes, self.cluster.lookupd_http_address.iter().cloned().chain(found).collect()))
    }
}

impl Create {
    pub async fn run(self) -> anyhow::Result<()> {
        let (Nodes { api, .. }, servers) = self.target.servers().await?;
        let topic = ("topic", &*self.target.topic);
        for server in &servers {
            api.post(server, "topic/create", &[topic]).await?;
            if let Some(channel) = self.target.channel() {
                api.post(server, "channel/create", &[topic, ("channel", channel)]).await?;
            }
        }
        Ok(())
    }
}

impl Delete {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { target } = self;
        let (nodes, servers) = target.servers().await?;
        let (api, lookupds) = (&nodes.api, target.cluster.lookupd_http_address.len());
        let known = nodes.known_channels(&target.topic).await.context("nothing was changed")?;
        let topic = ("topic", &*target.topic);
        let Some(channel) = target.channel() else {
            let found = delete(api, &servers, "topic/delete", &[topic]).await?;
            // A lookupd answers the same whether or not it had the topic.
            let found = if lookupds > 0 { known.is_some() } else { found };
            ensure!(found, "there is no topic {}", target.topic);
            return Ok(());
        };
        let found = delete(api, &servers, "channel/delete", &[topic, ("channel", channel)]).await?;
        ensure!(found, "there is no channel {channel} on topic {}", target.topic);
        if target.queue {
            let mut channels = known.unwrap_or_default();
            for node in &servers[lookupds..] {
                let topics = api.stats(node, Some(&target.topic)).await?;
                channels.extend(topics.iter().flat_map(Stats::channels).map(|c| c.name.clone()));
            }
            match channels.iter().find(|&name| name != QUEUE) {
                Some(other) => tracing::info!("the topic stays, for its channel {other:?}"),
                None => _ = delete(api, &servers, "topic/delete", &[topic]).await?,
            }
        }
        Ok(())
    }
}

/// Says whether any server had it.
async fn delete(
    api: &Api,
    servers: &[Url],
    path: &str,
    query: &[(&str, &str)],
) -> anyhow::Result<bool> {
    let absent = |refusal: &Refusal| {
        refusal.status == StatusCode::NOT_FOUND && refusal.message.ends_with("_NOT_FOUND")
    };
    let mut found = false;
    for server in servers {
        match api.post(server, path, query).await {
            Err(error) if error.downcast_ref().is_some_and(absent) => {}
            outcome => found = outcome.map(|()| true)?,
        }
    }
    Ok(found)
}
