//! Publishing through /pub and /mpub. A general HTTP client would cost more than the broker does.

use std::fmt::Write;
use std::rc::Rc;

use anyhow::{Context, ensure};
use reqwest::Url;
use weirmq_client::{Secret, TlsOptions};

use super::nsq::{bodies_len, put_bodies};
use super::run::{self, Batch};
use crate::socket::{Socket, dial};

pub struct Publisher {
    socket: Socket,
    topics: Rc<[String]>,
    many: bool,
    /// The request up to its topic, and from there up to its length.
    head: (String, String),
}

impl Publisher {
    pub async fn connect(
        node: &Url,
        tls: &TlsOptions,
        secret: Option<&Secret>,
        topics: Rc<[String]>,
        many: bool,
    ) -> anyhow::Result<Self> {
        let host = node.host_str().unwrap_or_default();
        let port = node.port_or_known_default().unwrap_or_default();
        let stream = dial(host, port, Some(tls).filter(|_| node.scheme() == "https")).await?;
        let endpoint = if many { "mpub?binary=true&" } else { "pub?" };
        let login = secret.map(|Secret(secret)| format!("Authorization: Bearer {secret}\r\n"));
        let login = login.unwrap_or_default();
        ensure!(login.lines().count() <= 1, "--auth-secret has a line break in it");
        let head = (
            format!("POST {}/{endpoint}topic=", node.path().trim_end_matches('/')),
            format!(" HTTP/1.1\r\nHost: {host}:{port}\r\n{login}Content-Length: "),
        );
        Ok(Self { socket: Socket::new(stream, 16 << 10), topics, many, head })
    }
}

impl run::Publisher for Publisher {
    async fn publish(&mut self, batch: &Batch<'_>) -> anyhow::Result<()> {
        let (out, (before, after)) = (&mut self.socket.output, &self.head);
        let len = if self.many { bodies_len(batch) } else { batch.size };
        write!(out, "{before}{}{after}{len}\r\n\r\n", self.topics[batch.topic()])?;
        if self.many {
            put_bodies(out, batch);
        } else {
            batch.put_body(out, 0);
        }
        self.socket.send().await?;
        loop {
            self.socket.receive().await?;
            if let Some(len) = confirmation_len(&self.socket.input)? {
                self.socket.discard(len);
                return Ok(());
            }
        }
    }
}

/// The length of the 200 response that `input` starts with, once all of it is there.
fn confirmation_len(input: &[u8]) -> anyhow::Result<Option<usize>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    let parsed = response.parse(input).context("the broker's reply is not HTTP")?;
    let httparse::Status::Complete(head) = parsed else { return Ok(None) };
    let length = response.headers.iter().find(|h| h.name.eq_ignore_ascii_case("content-length"));
    let length: usize = length
        .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok())
        .context("the broker's reply has no Content-Length")?;
    let Some(body) = input[head..].get(..length) else { return Ok(None) };
    let status = response.code.unwrap_or_default();
    ensure!(status == 200, "the broker answered {status} {}", String::from_utf8_lossy(body).trim());
    Ok(Some(head + length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_200_confirms() {
        let reply = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nOK";
        for cut in 0..reply.len() {
            assert_eq!(confirmation_len(&reply[..cut]).unwrap(), None);
        }
        assert_eq!(confirmation_len(reply).unwrap(), Some(reply.len()));
        let refusal = confirmation_len(b"HTTP/1.1 413 x\r\nContent-Length: 3\r\n\r\nBIG");
        assert_eq!(refusal.unwrap_err().to_string(), "the broker answered 413 BIG");
    }
}
