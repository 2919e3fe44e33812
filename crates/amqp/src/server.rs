//! The listeners.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;
use weirmq_access::{Gate, Listener, Tls};
use weirmq_engine::{Broker, ROOT, TopicMaker};

use crate::node::Node;
use crate::{Options, connection};

/// Listeners that are open and not yet answering.
pub struct Server {
    node: Arc<Node>,
    plain: Option<Listener>,
    secure: Option<Listener>,
}

impl Server {
    /// The listeners are for AMQP and for AMQPS.
    pub fn new(
        options: Options,
        [plain, secure]: [Option<Listener>; 2],
        tls: Option<Tls>,
        broker: Broker,
        topics: TopicMaker,
        gate: Arc<Gate>,
    ) -> Self {
        let node = Node {
            routes_version: broker.with(|engine, _| engine.routes_version()),
            broker,
            gate,
            topics,
            options,
            tls,
            hostname: gethostname::gethostname().to_string_lossy().into_owned(),
            stopping: CancellationToken::new(),
            replies: Default::default(),
            claims: Default::default(),
        };
        if plain.is_some() || secure.is_some() {
            let vhosts =
                [ROOT].into_iter().chain(node.options.amqp_vhost.iter().map(String::as_str));
            node.broker.with(|engine, _| vhosts.for_each(|vhost| engine.create_vhost(vhost)));
        }
        Self { node: Arc::new(node), plain, secure }
    }

    /// Serves until `stop`, then confirms what has been taken and closes every connection.
    pub async fn run(self, stop: CancellationToken) {
        let Self { node, plain, secure } = self;
        let run = |listener: Option<Listener>, tls: bool| {
            let (node, serve) = (&node, connection::serve);
            OptionFuture::from(listener.map(|listener| {
                listener.run(&node.stopping, move |accepted| serve(node.clone(), accepted, tls))
            }))
        };
        tokio::join!(run(plain, false), run(secure, true), async {
            stop.cancelled().await;
            node.stopping.cancel();
        });
    }
}
