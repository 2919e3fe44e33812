//! The requests that a node makes itself, to auth servers and lookupds.

use reqwest::{Client, ClientBuilder, StatusCode, Url};

use crate::Options;

const MAX_ANSWER: usize = 16 << 20;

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
    // The URL may hold a secret, so it must stay out of errors.
    let cause = |error: reqwest::Error| {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        causes.last().map(ToString::to_string).unwrap_or_default()
    };
    let request = client.get(url).header("Accept", "application/vnd.nsq; version=1.0");
    let (mut response, mut body) = (request.send().await.map_err(cause)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(cause)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER {
            return Err("its answer is over 16 MiB".into());
        }
    }
    Ok((response.status(), body))
}
