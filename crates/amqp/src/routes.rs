//! The routes that a connection has used, so that most publishes need no turn at the engine, and no
//! check of rights.

use std::sync::atomic::Ordering;

use foldhash::HashMap;
use weirmq_access::{Need, Right};
use weirmq_engine::Route;
use weirmq_wire::amqp::{Envelope, Table};

use crate::fault::{Code, Result};
use crate::login::Terms;
use crate::node::Node;
use crate::session::no_exchange;

const MOST: usize = 4096;

#[derive(Default)]
pub(crate) struct Routes {
    /// By exchange and routing key, as they are on the wire.
    known: HashMap<Box<[u8]>, Route>,
    version: u64,
}

impl Routes {
    /// `has_copies` says whether the message has a CC or BCC.
    #[inline]
    pub fn find(
        &mut self,
        node: &Node,
        terms: &Terms,
        envelope: &Envelope<'_>,
        has_copies: bool,
        headers: Table<'_>,
    ) -> Result<Route> {
        let (version, address) = (node.routes_version.load(Ordering::Acquire), envelope.split().0);
        if std::mem::replace(&mut self.version, version) != version || self.known.len() >= MOST {
            self.known.clear();
        }
        if let Some(route) = self.known.get(address).filter(|_| !has_copies) {
            return Ok(route.clone());
        }
        let (name, keys) = (String::from_utf8_lossy(envelope.exchange()), envelope.keys());
        // The exchange with no name leads straight to queues, so the right is on those.
        let (vhost, exchange) = (&*terms.vhost, [envelope.exchange()]);
        for target in if name.is_empty() { &keys[..] } else { &exchange[..] } {
            terms.pass.check(Need::On(Right::Write, vhost, &String::from_utf8_lossy(target)))?;
        }
        let route = node.broker.with(|engine, _| match engine.exchange(vhost, &name) {
            None if !name.is_empty() => Err(no_exchange(&name, vhost)),
            Some(spec) if spec.internal => Err(Code::AccessRefused.because(format_args!(
                "cannot publish to internal exchange '{name}' in vhost '{vhost}'"
            ))),
            _ => Ok(engine.route(vhost, &name, &keys, headers)),
        })?;
        if !has_copies && !route.by_headers {
            self.known.insert(address.into(), route.clone());
        }
        Ok(route)
    }
}
