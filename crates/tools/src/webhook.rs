//! `weir webhook` and `nsq_to_http`. A message is finished only after a successful response.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use clap::ArgGroup;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use reqwest::{Client, Method, Request, StatusCode, Url, redirect};
use tokio::task::JoinSet;
use weirmq_client::connection::fetch::root_cause;
use weirmq_client::{Consumer, Message, TlsOptions};

use crate::api::origin;
use crate::flags::{self, HttpTimeouts};
use crate::pool::{Mode, Pool, Spread};
use crate::process::stop_on_signal;
use crate::source::Source;

/// A response is read so that its connection can be reused. A longer one is not worth it.
const MAX_DISCARD: usize = 1 << 20;
/// The HTTP library takes no longer one.
const MAX_URL: usize = 65_534;

/// Send each of a topic's messages in an HTTP request
#[derive(Debug, clap::Args)]
#[command(mut_arg("channel", |arg| arg.default_value("webhook")))]
#[command(mut_arg("max_in_flight", |arg| arg.default_value("200")))]
#[command(mut_arg("http_client_request_timeout", |arg| arg.default_value("20s")))]
#[command(group = ArgGroup::new("method").args(["post", "get"]).required(true))]
pub struct Webhook {
    /// POST each message to this URL; may be repeated
    #[arg(long, value_name = "URL", value_parser = Target::post)]
    post: Vec<Target>,
    /// GET this URL, with the escaped message in place of %s; may be repeated
    #[arg(long, value_name = "URL", value_parser = Target::get)]
    get: Vec<Target>,
    /// The Content-Type of a POST
    #[arg(long, value_name = "TYPE", default_value = "application/octet-stream")]
    #[arg(conflicts_with = "get")]
    content_type: HeaderValue,
    /// A header for every request, as "Name: value"; may be repeated
    #[arg(long)]
    header: Vec<String>,
    /// The most requests at once, for each topic
    #[arg(short = 'n', long, alias = "n", value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// Send this share of the messages, from 0 to 1, and drop the rest
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, value_parser = share)]
    sample: f64,
    #[command(flatten)]
    timeouts: HttpTimeouts,
    #[command(flatten)]
    spread: Spread,
    #[command(flatten)]
    source: Source,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be from 0 to 1")
}

#[derive(Clone, Debug)]
struct Target {
    url: Url,
    /// For a GET, the text before and after the message.
    around: Option<(String, String)>,
}

impl Target {
    fn post(text: &str) -> Result<Self, String> {
        Ok(Self { url: flags::http_address(text)?, around: None })
    }

    fn get(text: &str) -> Result<Self, String> {
        let [before, after] = text.split("%s").collect::<Vec<_>>()[..] else {
            return Err("it needs exactly one %s, where the message goes".into());
        };
        // NSQ's tool takes a printf format, in which %% stands for %.
        let (before, after) = (before.replace("%%", "%"), after.replace("%%", "%"));
        let [url, other] =
            ["a", "b"].map(|body| flags::http_address(&format!("{before}{body}{after}")));
        let (url, other) = (url?, other?);
        if (url.path(), url.query()) == (other.path(), other.query()) {
            return Err("the %s must be in the path or the query".into());
        }
        Ok(Self { url, around: Some((before, after)) })
    }

    fn request(&self, body: &Bytes) -> anyhow::Result<Request> {
        let Some((before, after)) = &self.around else {
            let mut request = Request::new(Method::POST, self.url.clone());
            *request.body_mut() = Some(body.clone().into());
            return Ok(request);
        };
        let mut text = before.clone();
        text.extend(form_urlencoded::byte_serialize(body).chain([&**after]));
        ensure!(text.len() <= MAX_URL, "a message of {} bytes is too long for a URL", body.len());
        let url = flags::http_address(&text).map_err(|why| anyhow!(why))?;
        // No escaping keeps a URL from reading "." and ".." as steps in its path.
        ensure!(url.path().len() >= self.url.path().len(), "a message of dots cannot be in a path");
        Ok(Request::new(Method::GET, url))
    }
}

struct Sender {
    targets: Vec<(Target, Client)>,
    pool: Pool,
    sample: f64,
}

impl Webhook {
    pub async fn run(self) -> anyhow::Result<()> {
        let targets = || self.post.iter().chain(&self.get);
        let sender = Arc::new(Sender {
            targets: targets()
                .map(|target| Ok((target.clone(), self.client(&target.url)?)))
                .collect::<anyhow::Result<_>>()?,
            pool: Pool::new(&self.spread, targets().map(|target| origin(&target.url))),
            sample: self.sample,
        });
        let reader = self.source.reader("webhook", &stop_on_signal()?)?;
        let send_all = async |consumer: &Consumer, _: &mut Vec<Message>| {
            let work = |_| sender.clone().work(consumer.clone());
            (0..self.concurrency).map(work).collect::<JoinSet<_>>().join_all().await;
            Ok(())
        };
        reader.read_all(&self.source.topics(), send_all).await
    }

    fn client(&self, url: &Url) -> anyhow::Result<Client> {
        let posting = self.get.is_empty();
        let mut headers = HeaderMap::new();
        headers.insert(USER_AGENT, HeaderValue::from_static(flags::USER_AGENT));
        if posting {
            headers.insert(CONTENT_TYPE, self.content_type.clone());
        }
        for (index, header) in self.header.iter().enumerate() {
            // The error leaves the header out, since it may hold a secret.
            let (name, value) = parse_header(header)
                .ok_or_else(|| anyhow!("--header number {} is not \"Name: value\"", index + 1))?;
            headers.insert(name, value);
        }
        // After any other redirect a POST is repeated as a GET, without the message.
        let redirects = redirect::Policy::custom(move |attempt| {
            let keeps_message = !posting || matches!(attempt.status().as_u16(), 307 | 308);
            let follow = keeps_message && attempt.previous().len() <= 10;
            if follow { attempt.follow() } else { attempt.stop() }
        });
        let builder = Client::builder()
            .tls_backend_preconfigured(TlsOptions::default().client_config()?)
            .default_headers(headers)
            .redirect(redirects)
            .http1_title_case_headers()
            .connect_timeout(self.timeouts.http_client_connect_timeout)
            .timeout(self.timeouts.http_client_request_timeout);
        // HTTP_PROXY and its kin apply, but a proxy's loopback is not ours.
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let local =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        Ok(if local { builder.no_proxy() } else { builder }.build()?)
    }
}

fn parse_header(text: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

impl Sender {
    async fn work(self: Arc<Self>, consumer: Consumer) {
        while let Some(message) = consumer.recv().await {
            if fastrand::f64() >= self.sample || self.deliver(message.body()).await {
                message.finish();
            } else {
                message.fail();
            }
        }
    }

    async fn deliver(&self, body: &Bytes) -> bool {
        let mut needed = if self.pool.mode == Mode::All { self.targets.len() } else { 1 };
        let mut began = Instant::now();
        for index in self.pool.order(began) {
            let outcome = self.send(index, body).await;
            let now = Instant::now();
            match outcome {
                Ok(()) => {
                    self.pool.succeeded(index, 1, began, now);
                    needed -= 1;
                }
                Err(error) => self.pool.failed(index, error, began, now),
            }
            if needed == 0 {
                return true;
            }
            began = now;
        }
        false
    }

    async fn send(&self, index: usize, body: &Bytes) -> anyhow::Result<()> {
        let (target, client) = &self.targets[index];
        let response = client.execute(target.request(body)?).await;
        let mut response = response.map_err(|error| anyhow!(root_cause(error)))?;
        let status = response.status();
        let mut read = 0;
        while read < MAX_DISCARD
            && let Ok(Some(chunk)) = response.chunk().await
        {
            read += chunk.len();
        }
        let accepted =
            if target.around.is_some() { status == StatusCode::OK } else { status.is_success() };
        ensure!(accepted, "answered {status}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(format: &str, body: &'static [u8]) -> anyhow::Result<String> {
        Ok(Target::get(format).unwrap().request(&body.into())?.url().to_string())
    }

    #[test]
    fn a_message_stays_text_in_a_url() {
        let escaped = url("http://h/a%%20b?m=%s&z=1", b"x&y=/ #\xff").unwrap();
        assert_eq!(escaped, "http://h/a%20b?m=x%26y%3D%2F+%23%FF&z=1");
        assert_eq!(url("http://h/in/%s/x", b"../a").unwrap(), "http://h/in/..%2Fa/x");
        assert_eq!(url("http://h/?m=%s", b"..").unwrap(), "http://h/?m=..");
        assert!(url("http://h/in/%s/x", b"..").is_err());
        assert!(url("http://h/in/%s", b".").is_err());
    }

    #[test]
    fn a_message_too_long_for_a_url_is_named_as_the_cause() {
        let error = url("http://h/?m=%s", &[0; 30_000]).unwrap_err().to_string();
        assert!(error.contains("30000 bytes is too long"), "{error}");
    }

    #[test]
    fn a_message_cannot_choose_the_host_or_go_unsent() {
        for format in ["http://%s.h/", "http://h%s", "http://h/#%s", "http://h/", "http://h/%s%s"] {
            assert!(Target::get(format).is_err(), "{format}");
        }
    }
}
