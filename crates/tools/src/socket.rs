//! A connection to the broker, for the drivers that work on raw bytes.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::BytesMut;
use futures_util::FutureExt;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use weirmq_client::TlsOptions;
use weirmq_wire::Stream;

/// `host` is as in a URL.
pub async fn dial(
    host: &str,
    port: u16,
    tls: Option<&TlsOptions>,
) -> anyhow::Result<Box<dyn Stream>> {
    let failed = || format!("cannot connect to {host}:{port}");
    let bare = host.trim_matches(['[', ']']);
    let tcp = TcpStream::connect((bare, port)).await.with_context(failed)?;
    tcp.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(tcp)) };
    let name = ServerName::try_from(tls.server_name.as_deref().unwrap_or(bare).to_owned())?;
    let connector = TlsConnector::from(Arc::new(tls.client_config()?));
    Ok(Box::new(connector.connect(name, tcp).await.with_context(failed)?))
}

/// A stream and its two buffers, which are reused and never grow.
pub struct Socket {
    stream: Box<dyn Stream>,
    pub input: BytesMut,
    pub output: BytesMut,
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>, read_size: usize) -> Self {
        Self { stream, input: BytesMut::with_capacity(read_size), output: BytesMut::new() }
    }

    pub async fn send(&mut self) -> anyhow::Result<()> {
        self.stream.write_all(&self.output).await.context("cannot write to the broker")?;
        self.output.clear();
        self.stream.flush().await.context("cannot write to the broker")
    }

    pub async fn receive(&mut self) -> anyhow::Result<()> {
        ensure!(self.has_room(), "the broker sent more in one piece than was published");
        let read = self.stream.read_buf(&mut self.input).await;
        ensure!(read.context("cannot read from the broker")? > 0, "the broker hung up");
        Ok(())
    }

    /// TLS and compression hand over a piece at a time. This takes all, to be answered in one write.
    pub fn receive_ready(&mut self) {
        while self.has_room() && matches!(self.receive().now_or_never(), Some(Ok(()))) {}
    }

    fn has_room(&self) -> bool {
        self.input.len() < self.input.capacity()
    }

    /// Drops parsed input. The rest moves to the front, so reads keep to memory that is in cache.
    pub fn discard(&mut self, parsed: usize) {
        self.input.copy_within(parsed.., 0);
        self.input.truncate(self.input.len() - parsed);
    }
}
