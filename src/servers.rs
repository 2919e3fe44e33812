//! Every protocol's server, made for one broker. A single node makes them once, and a member of a
//! group each time that it becomes the leader.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use weirmq_access::{Connection, Gate, GateSettings, ListenError, Listener, Tls, http};
use weirmq_admin::GroupStatus;
use weirmq_cluster::Node;
use weirmq_engine::Broker;

use crate::front_ends::{FrontEnds, Nsq};
use crate::group;
use crate::logging::Logs;
use crate::ports::{Port, Ports};
use crate::protocols::Protocols;

const NSQ_PORTS: [Port; 5] =
    [Port::Tcp, Port::Http, Port::Https, Port::DiscoveryTcp, Port::DiscoveryHttp];
/// How long a client gets to hear why it is refused.
const REFUSAL_LIMIT: Duration = Duration::from_secs(5);

/// Their options, checked, and with their files read.
pub struct Servers {
    pub nsq: weirmq_nsq::Config,
    kubemq: weirmq_kubemq::Config,
    gate: GateSettings,
    protocols: Protocols,
    logs: Logs,
}

impl Servers {
    pub fn new(
        protocols: Protocols,
        (bind, as_nsqd): (&str, bool),
        config_keys: Map<String, Value>,
        logs: Logs,
    ) -> anyhow::Result<Self> {
        let mut nsq = weirmq_nsq::Config::new(protocols.nsq.clone(), bind, config_keys)?;
        if !as_nsqd {
            nsq = nsq.with_lookupd(protocols.lookupd.clone(), bind);
        }
        let kubemq = weirmq_kubemq::Config::new(protocols.kubemq.clone(), nsq.tls())?;
        let gate = protocols.gate(bind, as_nsqd, kubemq.jwt.clone())?;
        Ok(Self { nsq, kubemq, gate, protocols, logs })
    }

    pub fn open_ports(&self) -> Result<Ports, ListenError> {
        let Protocols { kubemq, amqp, admin, .. } = &self.protocols;
        Ports::open(NSQ_PORTS.into_iter().zip(self.nsq.addresses()).chain([
            (Port::KubeMq, kubemq.kubemq_address.as_deref()),
            (Port::Amqp, amqp.amqp_address.as_deref()),
            (Port::Amqps, self.nsq.tls().and(amqp.amqps_address.as_deref())),
            (Port::Admin, admin.admin_address.as_deref()),
        ]))
    }

    /// Fails if a port would let other hosts in unasked. With no `broker`, it knows no stored users.
    pub fn gate(&self, ports: &Ports, broker: Option<Broker>) -> anyhow::Result<Arc<Gate>> {
        let gate = Gate::new(self.gate.clone(), broker)?;
        for (port, listener) in &ports.0 {
            let has_no_tls = matches!(port, Port::Amqp | Port::DiscoveryTcp | Port::DiscoveryHttp);
            if has_no_tls || !self.protocols.verifies_clients() {
                gate.check_exposure(listener)?;
            }
        }
        Ok(gate)
    }

    fn admin_tls(&self) -> Option<&Tls> {
        self.nsq.tls().filter(|_| self.protocols.admin.admin_tls)
    }

    /// Serves until `stop`. If it is dropped, every connection ends at once.
    pub async fn run(
        &self,
        broker: Broker,
        gate: Arc<Gate>,
        mut ports: Ports,
        group: Option<Node>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let admin_address = ports.get(Port::Admin).and_then(Listener::address);
        let listeners = NSQ_PORTS.map(|port| ports.take(port));
        let nsq =
            weirmq_nsq::Server::new(self.nsq.clone(), listeners, broker.clone(), gate.clone())?;
        let kubemq = weirmq_kubemq::Server::new(
            self.kubemq.clone(),
            ports.take(Port::KubeMq),
            broker.clone(),
            nsq.topic_maker(),
            gate.clone(),
        );
        let amqp = weirmq_amqp::Server::new(
            self.protocols.amqp.clone(),
            [Port::Amqp, Port::Amqps].map(|port| ports.take(port)),
            self.nsq.tls().cloned(),
            broker.clone(),
            nsq.topic_maker(),
            gate.clone(),
        );
        if let Some(node) = group.clone() {
            let write = move |page: &mut _| {
                node.status().iter().for_each(|it| group::write_metrics(it, page))
            };
            nsq.metrics().add(Box::new(write));
        }
        let status =
            |node: Node| Box::new(move || serde_json::to_value(node.status()?).ok()) as GroupStatus;
        let node = weirmq_admin::Node {
            broker,
            topics: nsq.topic_maker(),
            gate: gate.clone(),
            metrics: nsq.metrics(),
            front_ends: Box::new(FrontEnds(kubemq.inside())),
            nsq: Arc::new(Nsq(nsq.inside())),
            group: group.map(status),
        };
        let admin =
            weirmq_admin::Server::new(ports.take(Port::Admin), self.admin_tls().cloned(), node);
        if let Some(address) = admin_address {
            nsq.inside().announce_admin(address.port(), self.admin_tls().is_some());
        }

        // Tasks of their own, so that accepting stays on the threads that serve.
        let spawn = |task: BoxFuture<'static, ()>| AbortOnDropHandle::new(tokio::spawn(task));
        let _following = spawn(self.logs.clone().follow(nsq.log_level()).boxed());
        let tasks = [
            gate.run(stop.clone()).boxed(),
            nsq.run(stop.clone()).boxed(),
            kubemq.run(stop.clone()).boxed(),
            amqp.run(stop.clone()).boxed(),
            admin.run(stop).boxed(),
        ];
        Ok(try_join_all(tasks.map(spawn)).await.map(drop)?)
    }

    /// Tells a client, in its own protocol, why there is no broker to serve it.
    pub async fn refuse(&self, port: Port, Connection { mut stream, .. }: Connection, why: &str) {
        let tls = match port {
            Port::Https | Port::Amqps => self.nsq.tls(),
            Port::Admin => self.admin_tls(),
            _ => None,
        };
        let refusing = async {
            if let Some(tls) = tls {
                let Ok((secure, _)) = tls.accept(stream).await else { return };
                stream = secure;
            }
            match port {
                Port::Tcp => weirmq_nsq::refuse(stream, why).await,
                Port::KubeMq => _ = self.kubemq.refuse(stream, why).await,
                Port::Amqp | Port::Amqps => weirmq_amqp::refuse(stream, why).await,
                Port::Http | Port::Https | Port::DiscoveryHttp | Port::Admin => {
                    http::refuse(stream, why).await;
                }
                // A node that is registering tries again, and has no way to show a reason.
                Port::DiscoveryTcp => {}
            }
        };
        _ = tokio::time::timeout(REFUSAL_LIMIT, Box::pin(refusing)).await;
    }
}
