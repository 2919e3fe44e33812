//! Who is calling. gRPC has credentials with each call, not with the connection.

use std::ops::Deref;
use std::sync::{Arc, Once};

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue, USER_AGENT};
use parking_lot::Mutex;
use weirmq_access::{Client, Denial, Login, Need, Pass, Right, Source, audit};
use weirmq_engine::ROOT;

use crate::error::Result;
use crate::names::Pattern;
use crate::node::Node;

/// One connection.
pub(crate) struct Visitor {
    pub node: Arc<Node>,
    client: Arc<Client>,
    /// With the header that it was made for. Most connections only ever send one.
    last: Mutex<Option<(Option<HeaderValue>, Arc<View>)>>,
}

/// The node, as one caller may use it.
pub(crate) struct View {
    node: Arc<Node>,
    pub client: Arc<Client>,
    pub pass: Pass,
    named: Once,
}

/// A subscription is among its client's details until this is dropped.
pub(crate) struct Reading(Arc<Client>, (&'static str, Arc<str>));

impl Visitor {
    pub fn new(node: &Arc<Node>, client: &Arc<Client>) -> Self {
        Self { node: node.clone(), client: client.clone(), last: Mutex::default() }
    }

    pub async fn view(&self, headers: &HeaderMap) -> Result<Arc<View>> {
        let header = headers.get(AUTHORIZATION);
        if let Some((_, view)) = self.last.lock().as_ref().filter(|last| last.0.as_ref() == header)
            && !view.pass.is_revoked()
            && !view.pass.has_expired()
        {
            return Ok(view.clone());
        }
        let (node, client) = (self.node.clone(), self.client.clone());
        let pass = match node.gate.anonymous() {
            Some(anonymous) => anonymous,
            None => {
                let header = header.filter(|header| !header.is_empty()).ok_or(Denial::Missing)?;
                let source = Source::new(client.peer, client.details.lock().tls.as_ref());
                Box::pin(node.gate.admit(&Login::from_header(header.as_bytes(), source))).await?
            }
        };
        client.hold(&pass);
        let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok());
        client.details.lock().identify("", "", agent.unwrap_or_default());
        let view = Arc::new(View { node, client, pass, named: Once::new() });
        // A header of its own, since the request's holds on to a whole buffer.
        let header = header.and_then(|header| HeaderValue::from_bytes(header.as_bytes()).ok());
        *self.last.lock() = Some((header, view.clone()));
        Ok(view)
    }
}

impl View {
    /// A right on a name holds in all five patterns.
    pub fn need(&self, right: Right, name: &str) -> Result<()> {
        Ok(self.pass.check(Need::On(right, ROOT, name))?)
    }

    pub fn may_read(&self, name: &str) -> bool {
        self.pass.may(Need::On(Right::Read, ROOT, name))
    }

    /// The connection is listed by the first id that it gives.
    pub fn introduce(&self, client_id: &str) {
        self.named.call_once(|| {
            let details = &mut *self.client.details.lock();
            details.identify(client_id, "", &details.user_agent.clone());
        });
    }

    /// Checks the right to subscribe to `name`, which may have wildcards.
    pub fn start_reading(&self, pattern: Pattern, name: &str, client_id: &str) -> Result<Reading> {
        match name.find(['*', '>']) {
            Some(wildcard) => self.pass.check(Need::Prefix(&name[..wildcard]))?,
            None => self.need(Right::Read, name)?,
        }
        self.introduce(client_id);
        let entry = (pattern.name(), Arc::from(name));
        self.client.details.lock().subscriptions.push(entry.clone());
        Ok(Reading(self.client.clone(), entry))
    }

    pub fn audit(&self, action: &str, pattern: Pattern, name: &str) {
        audit(&self.pass, self.client.peer, &format!("{action} {} {name}", pattern.name()), "done");
    }
}

impl Deref for View {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let all = &mut self.0.details.lock().subscriptions;
        if let Some(at) = all.iter().position(|entry| *entry == self.1) {
            all.swap_remove(at);
        }
    }
}
