//! What a connection's user may do to queues and exchanges.

use bytes::BytesMut;
use weirmq_access::{Login, Need, Right, Source, audit};
use weirmq_engine::Engine;
use weirmq_wire::amqp::{Table, method, put_method};

use super::Session;
use crate::fault::{Code, Result};

impl Session {
    pub(super) fn need(&self, right: Right, name: &str) -> Result {
        Ok(self.terms.pass.check(Need::On(right, &self.terms.vhost, name))?)
    }

    /// For declaring what is already there, as any client of it may.
    pub(super) fn need_any(&self, name: &str) -> Result {
        Ok(self.terms.pass.check(Need::Use(&self.terms.vhost, name))?)
    }

    /// Whether it is an exclusive queue of this connection's, which takes no right.
    pub(super) fn owns(&self, queue: &str, engine: &Engine) -> bool {
        !self.owned.is_empty()
            && engine.topic_in(&self.terms.vhost, queue).is_some_and(|id| self.owned.contains(&id))
    }

    pub(super) fn need_on_queue(&self, right: Right, queue: &str, engine: &Engine) -> Result {
        if self.owns(queue, engine) { Ok(()) } else { self.need(right, queue) }
    }

    /// A queue publishes its dead letters in the name of whoever declared it.
    pub(super) fn need_for_dead_letters(&self, arguments: Table<'_>) -> Result {
        let text = |key| arguments.get(key)?.as_str();
        match (text("x-dead-letter-exchange"), text("x-dead-letter-routing-key")) {
            (None, _) => Ok(()),
            (Some(""), Some(queue)) => self.need(Right::Write, queue),
            (Some(""), None) => Ok(self.terms.pass.check(Need::All(Right::Write))?),
            (Some(exchange), _) => self.need(Right::Write, exchange),
        }
    }

    pub(super) fn audit(&self, method: &str, name: &str) {
        let action = format!("{method} {name} in vhost {}", self.terms.vhost);
        audit(&self.terms.pass, self.client.peer, &action, "done");
    }

    /// Only a secret that can run out is replaced, and only by one that allows as much.
    pub async fn update_secret(&mut self, secret: Vec<u8>, out: &mut BytesMut) -> Result {
        if self.terms.pass.can_expire() {
            let source = Source::new(self.client.peer, self.client.details.lock().tls.as_ref());
            let refused = |why: &dyn std::fmt::Display| {
                Code::NotAllowed.because(format_args!("the new secret was refused: {why}"))
            };
            let pass = self.node.gate.log_in(&Login { name: None, secret, source }).await;
            let pass = pass.map_err(|why| refused(&why))?;
            if !pass.succeeds(&self.terms.pass) {
                return Err(refused(&"it is another user's, or allows less"));
            }
            self.client.hold(&pass);
            self.terms.pass = pass;
        }
        put_method(out, 0, method::CONNECTION_UPDATE_SECRET_OK, |_| {});
        Ok(())
    }
}
