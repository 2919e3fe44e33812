//! `weir create` and `weir delete`.

use anyhow::{Context, ensure};
use clap::error::ErrorKind;
use reqwest::{StatusCode, Url};
use weirmq_client::kubemq::{Client, Pattern};

use crate::admin::client::{self as admin, LOCAL_ADMIN, Query};
use crate::api::{Api, Refusal, Stats};
use crate::cluster::{Cluster, Nodes};
use crate::flags;

/// The channel that KubeMQ and AMQP clients see as a queue.
const QUEUE: &str = "default";
const OVER_HTTP: [&str; 2] = ["nsqd_http_address", "lookupd_http_address"];

/// Create a topic, a channel, a queue or a store
#[derive(Debug, clap::Args)]
pub struct Create {
    #[command(flatten)]
    target: Target,
}

/// Delete a topic, a channel, a queue or a store, with its messages
#[derive(Debug, clap::Args)]
pub struct Delete {
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, clap::Args)]
struct Target {
    /// The topic, the queue or the store
    topic: String,
    /// One of its channels
    #[arg(value_parser = flags::name)]
    channel: Option<String>,
    /// Mean a queue: a topic with the channel `default`
    #[arg(long, group = "kind", conflicts_with = "channel")]
    queue: bool,
    /// Mean a store of events
    #[arg(long, group = "kind", conflicts_with = "channel", conflicts_with_all = OVER_HTTP)]
    store: bool,
    #[command(flatten)]
    cluster: Cluster,
    /// The KubeMQ port, for a store or for a queue of any name [default for a store: port 50000]
    #[arg(long, value_name = "ADDRESS", requires = "kind", conflicts_with_all = OVER_HTTP)]
    kubemq_address: Option<String>,
    /// The vhost, which is reached through the admin port
    #[arg(long, value_name = "NAME", conflicts_with_all = OVER_HTTP)]
    #[arg(conflicts_with_all = ["store", "kubemq_address", "kubemq_tls"])]
    vhost: Option<String>,
    /// The admin port, for --vhost
    #[arg(long, value_name = "ADDRESS", env = "WEIR_ADMIN_ADDRESS", hide_env_values = true)]
    #[arg(default_value = LOCAL_ADMIN, value_parser = flags::http_address)]
    admin_address: Url,
    /// Use TLS on the KubeMQ port; any --tls-* flag implies this
    #[arg(long = "tls", id = "kubemq_tls", requires = "kind", conflicts_with_all = OVER_HTTP)]
    tls: bool,
}

impl Target {
    fn channel(&self) -> Option<&str> {
        self.channel.as_deref().or(self.queue.then_some(QUEUE))
    }

    /// `None` outside a vhost. The query names the topic.
    fn in_vhost(&self) -> anyhow::Result<Option<(admin::Client, Query)>> {
        let Some(vhost) = &self.vhost else { return Ok(None) };
        let (secret, timeout) =
            (self.cluster.auth_secret.clone(), self.cluster.timeouts.http_client_request_timeout);
        let node = admin::Client::new(&self.admin_address, secret, &self.cluster.tls, timeout)?;
        Ok(Some((node, Query::default().and("namespace", vhost).and("topic", &self.topic))))
    }

    /// `None` for what is managed over HTTP, which takes only NSQ's names.
    fn over_grpc(&self) -> anyhow::Result<Option<(Client, Pattern)>> {
        let address = self.kubemq_address.as_deref();
        if self.store || self.tls || address.is_some() {
            let options =
                self.cluster.tls.kubemq(address, self.tls, self.cluster.auth_secret.clone());
            let pattern = if self.store { Pattern::Store } else { Pattern::Queue };
            return Ok(Some((Client::with_options(options)?, pattern)));
        }
        if let Err(rule) = flags::name(&self.topic) {
            let why = format!("{:?} is not a topic name: {rule}\n", self.topic);
            clap::Error::raw(ErrorKind::ValueValidation, why).exit();
        }
        Ok(None)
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
        if let Some((node, topic)) = self.target.in_vhost()? {
            let path = self.target.channel().map_or("topic", |_| "channel");
            return node.post(path, &topic.with("channel", self.target.channel())).await.map(drop);
        }
        if let Some((client, pattern)) = self.target.over_grpc()? {
            return Ok(client.create_channel(pattern, &self.target.topic).await?);
        }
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
        if let Some((node, topic)) = target.in_vhost()? {
            if let Some(channel) = target.channel() {
                node.delete("channel", &topic.clone().and("channel", channel)).await?;
                if !target.queue || node.get("topic", &topic).await?["channels"] != 0 {
                    return Ok(());
                }
            }
            return node.delete("topic", &topic).await.map(drop);
        }
        if let Some((client, pattern)) = target.over_grpc()? {
            let name = &target.topic;
            let found = client.list_channels(pattern, name).await?.iter().any(|c| c.name == *name);
            ensure!(found, "there is no {} {name}", if target.store { "store" } else { "queue" });
            return Ok(client.delete_channel(pattern, name).await?);
        }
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
