//! The requests that a node makes itself, to auth servers and lookupds.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, StatusCode, Url};
use weirmq_client::connection::fetch::{read_body, root_cause};

const MAX_REPLY_MIB: usize = 16;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// With the time allowed to connect, and for a whole request.
pub fn client(
    (connect, request): (Duration, Duration),
    adjust: fn(ClientBuilder) -> ClientBuilder,
) -> Result<Client, String> {
    // Fails only if it is installed already.
    _ = crate::crypto_provider().install_default();
    adjust(Client::builder())
        .no_proxy()
        .referer(false)
        .pool_max_idle_per_host(16)
        .connect_timeout(connect)
        .timeout(request)
        .build()
        .map_err(|error| format!("cannot set up an HTTP client: {error}"))
}

pub async fn get(
    client: &Client,
    url: Url,
    secret: Option<&str>,
) -> Result<(StatusCode, Vec<u8>), Failure> {
    let request = client.get(url).header("Accept", "application/vnd.nsq; version=1.0");
    let request = secret.into_iter().fold(request, |request, secret| request.bearer_auth(secret));
    let response = request.send().await.map_err(root_cause)?;
    Ok((response.status(), read_body(response, MAX_REPLY_MIB).await?))
}
