//! The listeners.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;
use weirmq_access::{Gate, ListenError, Listener, Tls};
use weirmq_engine::{Broker, ROOT, TopicMaker};

use crate::node::Node;
use crate::{Options, connection};

/// Listeners that are open and not yet answering.
pub struct Server {
    node: Arc<Node>,
    pub plain: Option<Listener>,
    pub secure: Option<Listener>,
}

impl Server {
    pub fn bind(
        options: Options,
        tls: Option<Tls>,
        broker: Broker,
        topics: TopicMaker,
        gate: Arc<Gate>,
    ) -> Result<Self, ListenError> {
        let plain = Listener::bind_if(options.amqp_address.as_deref(), "amqp-address")?;
        let secure =
            Listener::bind_if(tls.as_ref().and(options.amqps_address.as_deref()), "amqps-address")?;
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
        Ok(Self { node: Arc::new(node), plain, secure })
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
