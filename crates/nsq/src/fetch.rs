//! The requests that a node makes itself, to auth servers and lookupds.

use reqwest::{Client, ClientBuilder, StatusCode, Url};
use weirmq_client::connection::fetch::{read_body, root_cause};

use crate::Options;

const MAX_REPLY_MIB: usize = 16;

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) fn client(
    options: &Options,
    adjust: fn(ClientBuilder) -> ClientBuilder,
) -> Result<Client, String> {
    // Fails only if it is installed already.
    _ = weirmq_access::crypto_provider().install_default();
    adjust(Client::builder())
        .no_proxy()
        .referer(false)
        .pool_max_idle_per_host(16)
        .connect_timeout(options.http_client_connect_timeout)
        .timeout(options.http_client_request_timeout)
        .build()
        .map_err(|error| format!("cannot set up an HTTP client: {error}"))
}

pub(crate) async fn get(client: &Client, url: Url) -> Result<(StatusCode, Vec<u8>), Failure> {
    let request = client.get(url).header("Accept", "application/vnd.nsq; version=1.0");
    let response = request.send().await.map_err(root_cause)?;
    Ok((response.status(), read_body(response, MAX_REPLY_MIB).await?))
}
