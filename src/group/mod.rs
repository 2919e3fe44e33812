//! `weir serve --peers`: the ports stay open for good, and the servers behind them last as long as
//! this node leads.

mod command;
mod options;
mod report;

use std::sync::Arc;

pub use command::Cluster;
use futures_util::FutureExt;
pub use options::GroupOptions;
pub use report::write_metrics;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use weirmq_access::{Connection, Listener};
use weirmq_cluster::{Node, Refused, Tenure};
use weirmq_engine::Settings;
use weirmq_store::disk::Disk;

use crate::ports::{Port, Ports};
use crate::servers::Servers;

pub struct Membership {
    pub node: Node,
    pub peer_port: Listener,
}

impl Membership {
    pub async fn run(
        self,
        servers: Arc<Servers>,
        Ports(ports): Ports,
        (disk, settings): (Arc<dyn Disk>, Settings),
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let Self { node, peer_port } = self;
        let stand_ins: Vec<_> = ports.iter().map(|(port, it)| (*port, it.stand_in())).collect();
        let spawn = |task| AbortOnDropHandle::new(tokio::spawn(task));
        let admit = |(port, listener)| {
            spawn(admit(node.clone(), servers.clone(), port, listener, stop.clone()).boxed())
        };
        let _admitting: Vec<_> = ports.into_iter().map(admit).collect();
        let _answering = spawn(answer_peers(node.clone(), peer_port).boxed());
        let watched = node.clone();
        let activity = move || watched.status().map_or(0, |status| status.committed);
        let _releasing = spawn(crate::memory::release_when_quiet(activity).boxed());

        let leading = node.clone();
        let serve = move |Tenure { broker, mut connections, stop }| {
            let (mut doors, mut ports) = (Vec::new(), Ports(Vec::new()));
            for (port, stand_in) in &stand_ins {
                let (door, listener) = stand_in();
                doors.push((port.flag(), door));
                ports.0.push((*port, listener));
            }
            let passing_on = async move {
                while let Some((flag, connection)) = connections.recv().await {
                    match doors.iter().find(|(own, _)| *own == flag) {
                        Some((_, door)) => _ = door.send(connection).await,
                        None => {
                            tracing::warn!("another member has --{flag} open, and this one not")
                        }
                    }
                }
                std::future::pending().await
            };
            let (servers, node) = (servers.clone(), leading.clone());
            async move {
                let gate = servers.gate(&ports, Some(broker.clone()))?;
                tokio::select! {
                    outcome = servers.run(broker, gate, ports, Some(node), stop) => Ok(outcome?),
                    never = passing_on => never,
                }
            }
            .boxed()
        };
        Ok(node.run(disk, settings, &serve, &stop).await?)
    }
}

/// It outlasts `stop`, since handing over takes the peers.
async fn answer_peers(node: Node, listener: Listener) {
    let answer = |connection| {
        let node = node.clone();
        async move { node.answer(connection).await }
    };
    listener.run(&CancellationToken::new(), answer).await;
}

async fn admit(
    node: Node,
    servers: Arc<Servers>,
    port: Port,
    listener: Listener,
    stop: CancellationToken,
) {
    let admit = |connection: Connection| {
        let (node, servers) = (node.clone(), servers.clone());
        async move {
            if let Err(Refused { connection, why }) = node.admit(port.flag(), connection).await {
                servers.refuse(port, connection, &why).await;
            }
        }
    };
    listener.run(&stop, admit).await;
}
