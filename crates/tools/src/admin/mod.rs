//! The commands for operators, which use the admin port's API, and the flags that they share.

mod change;
pub mod client;
mod definitions;
mod drain;
mod inspect;
mod list;
pub mod peek;
mod policy;
pub mod table;
mod top;
mod users;

use client::Query;

/// The namespace of stores.
const STORES: &str = "events-store";

#[derive(Debug, clap::Subcommand)]
pub enum Operation {
    List(list::List),
    Inspect(inspect::Inspect),
    Top(top::Top),
    /// Make a topic hold new messages, or a channel stop delivering
    Pause(change::Pause),
    /// Let a paused topic or channel go on
    Unpause(change::Pause),
    Purge(change::Purge),
    Bury(change::Bury),
    Redrive(change::Redrive),
    Rewind(change::Rewind),
    Disconnect(change::Disconnect),
    Drain(drain::Drain),
    /// Set limits, dead letters and retention by name pattern
    #[command(subcommand)]
    Policy(policy::Policy),
    /// Add, list or delete vhosts, which are namespaces for AMQP clients
    #[command(subcommand, visible_alias = "namespace")]
    Vhost(change::Vhost),
    /// Add, change or delete those who may log in
    #[command(subcommand, visible_alias = "user")]
    Users(users::Users),
    /// Export or import all that a node has besides messages
    #[command(subcommand)]
    Definitions(definitions::Definitions),
}

impl Operation {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::List(command) => command.run().await,
            Self::Inspect(command) => command.run().await,
            Self::Top(command) => command.run().await,
            Self::Pause(command) => command.run("pause").await,
            Self::Unpause(command) => command.run("unpause").await,
            Self::Purge(command) => command.run().await,
            Self::Bury(command) => command.run().await,
            Self::Redrive(command) => command.run().await,
            Self::Rewind(command) => command.run().await,
            Self::Disconnect(command) => command.run().await,
            Self::Drain(command) => command.run().await,
            Self::Policy(command) => command.run().await,
            Self::Vhost(command) => command.run().await,
            Self::Users(command) => command.run().await,
            Self::Definitions(command) => command.run().await,
        }
    }
}

/// Where names are looked for.
#[derive(Debug, Default, clap::Args)]
pub struct Namespace {
    /// The vhost, if it is not /
    #[arg(long, visible_alias = "namespace", value_name = "NAME")]
    vhost: Option<String>,
    /// Mean KubeMQ's stores
    #[arg(long, conflicts_with = "vhost")]
    store: bool,
}

impl Namespace {
    pub fn name(&self) -> Option<&str> {
        self.vhost.as_deref().or(self.store.then_some(STORES))
    }

    fn query(&self) -> Query {
        Query::default().with("namespace", self.name())
    }
}

/// A topic, or one of its channels.
#[derive(Debug, clap::Args)]
struct Place {
    /// The topic, the queue or the store
    topic: String,
    /// One of its channels; a queue's is `default`
    channel: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
}

impl Place {
    fn query(&self) -> Query {
        self.namespace.query().and("topic", &self.topic).with("channel", self.channel.as_ref())
    }
}
