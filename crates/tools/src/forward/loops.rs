//! Noticing that a source is also a destination, whatever names they go by.

use std::collections::HashSet;

use anyhow::ensure;
use tokio::net::lookup_host;

/// Fails if `node` is one of the `destinations`.
pub async fn refuse(node: &str, destinations: &[String]) -> anyhow::Result<()> {
    let source = names(node).await;
    for destination in destinations {
        ensure!(
            source.is_disjoint(&names(destination).await),
            "this would feed a topic on {node} its own messages for ever; \
             choose another --destination-topic or --destination-nsqd-tcp-address"
        );
    }
    Ok(())
}

/// The address as given, and all that it resolves to.
async fn names(address: &str) -> HashSet<String> {
    let host = if address.starts_with(':') { "localhost" } else { "" };
    let resolved = lookup_host(format!("{host}{address}")).await.into_iter().flatten();
    resolved.map(|found| found.to_string()).chain([address.into()]).collect()
}
