//! What a node and a lookupd share in listening: any listener may be off, and others have to be
//! told an address that they can reach.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
pub(crate) use weirmq_access::host_port;
use weirmq_access::{Connection, Listener};

pub(crate) fn hostname() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// `None` for a unix socket or a listener that is off.
pub(crate) fn port_of(listener: &Option<Listener>) -> Option<u16> {
    Some(listener.as_ref()?.address()?.port())
}

/// The `--broadcast-address` given, or else the one address that is bound, or else the hostname.
pub(crate) fn announced_host(given: &str, listener: &Option<Listener>) -> String {
    if !given.is_empty() {
        return given.into();
    }
    let bound = listener.as_ref().and_then(Listener::address).map(|address| address.ip());
    bound.filter(|ip| !ip.is_unspecified()).map_or_else(hostname, |ip| ip.to_string())
}

pub(crate) async fn serve_on<S, F: Future<Output = ()> + Send + 'static>(
    listener: Option<Listener>,
    stop: &CancellationToken,
    shared: &Arc<S>,
    serve: fn(Arc<S>, Connection) -> F,
) {
    if let Some(listener) = listener {
        listener.run(stop, |connection| serve(shared.clone(), connection)).await;
    }
}
