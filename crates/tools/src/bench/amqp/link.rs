//! One AMQP connection with one channel, on raw frames: logging in, requests and closing.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{BufMut, BytesMut};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use weirmq_client::TlsOptions;
use weirmq_wire::amqp::{self, Frame, PROTOCOL_HEADER, Put, Reader, Value, method, put_method};

use crate::bench::socket::{Socket, dial};

pub const CHANNEL: u16 = 1;
/// What RabbitMQ and Weir offer.
pub const FRAME_MAX: usize = 128 << 10;

/// Where the broker is, and how to log in.
pub struct Broker {
    host: String,
    port: u16,
    tls: Option<TlsOptions>,
    /// As PLAIN takes it.
    login: Vec<u8>,
    vhost: Vec<u8>,
    timeout: Duration,
}

impl Broker {
    /// Errors do not repeat the URL, which may have a password in it.
    pub fn new(url: &str, tls: Option<TlsOptions>, timeout: Duration) -> anyhow::Result<Self> {
        const FORM: &str = "--amqp-url must be amqp[s]://[USER:PASSWORD@]HOST[:PORT][/VHOST]";
        let url = Url::parse(url).context(FORM)?;
        ensure!(url.query().is_none() && url.fragment().is_none(), FORM);
        let (port, tls) = match (url.scheme(), tls) {
            ("amqp", None) => (5672, None),
            ("amqp", Some(_)) => bail!("TLS needs an amqps:// --amqp-url"),
            ("amqps", tls) => (5671, Some(tls.unwrap_or_default())),
            _ => bail!(FORM),
        };
        let or = |text: &str, default| {
            percent_decode_str(if text.is_empty() { default } else { text }).collect::<Vec<u8>>()
        };
        let (user, password) = (url.username(), url.password().unwrap_or_default());
        let vhost = or(url.path().strip_prefix('/').unwrap_or_default(), "/");
        ensure!(vhost.len() <= 255, "the vhost in --amqp-url is over 255 bytes");
        Ok(Self {
            host: url.host_str().context(FORM)?.into(),
            port: url.port().unwrap_or(port),
            tls,
            login: [Vec::new(), or(user, "guest"), or(password, "guest")].join(&0),
            vhost,
            timeout,
        })
    }

    /// `read_size` must hold the largest frame that will come.
    pub async fn connect(&self, read_size: usize) -> anyhow::Result<Link> {
        let Self { host, port, timeout, .. } = self;
        let stream = tokio::time::timeout(*timeout, dial(host, *port, self.tls.as_ref())).await;
        let stream = stream.with_context(|| format!("not connected in {timeout:?}"))??;
        let socket = Socket::new(stream, read_size);
        let mut link = Link { socket, frame_max: FRAME_MAX, timeout: *timeout };
        link.log_in(self).await.with_context(|| format!("cannot log in to {host}:{port}"))?;
        Ok(link)
    }
}

pub struct Link {
    pub socket: Socket,
    pub frame_max: usize,
    timeout: Duration,
}

impl Link {
    async fn log_in(&mut self, broker: &Broker) -> anyhow::Result<()> {
        self.socket.output.put_slice(PROTOCOL_HEADER);
        self.reply(method::CONNECTION_START).await?;
        put_method(&mut self.socket.output, 0, method::CONNECTION_START_OK, |out| {
            out.put_nested(|out| {
                out.put_entry("product", Value::text("weir bench"));
                out.put_short("capabilities");
                out.put_u8(b'F');
                out.put_nested(|out| {
                    for capability in ["authentication_failure_close", "consumer_cancel_notify"] {
                        out.put_short(capability);
                        out.put_slice(b"t\x01");
                    }
                });
            });
            out.put_short("PLAIN");
            out.put_long(&broker.login);
            out.put_short("en_US");
        });
        let offer = self.reply(method::CONNECTION_TUNE).await?;
        let mut offer = Reader(&offer);
        self.frame_max = match (offer.u16()?, offer.u32()? as usize) {
            (_, 0) => FRAME_MAX,
            (_, size @ ..4096) => bail!("the broker offers a frame_max of {size}, under 4096"),
            (_, size) => size.min(FRAME_MAX),
        };
        put_method(&mut self.socket.output, 0, method::CONNECTION_TUNE_OK, |out| {
            out.put_u16(CHANNEL);
            out.put_u32(self.frame_max as u32);
            // No heartbeats: a run has a timeout of its own.
            out.put_u16(0);
        });
        put_method(&mut self.socket.output, 0, method::CONNECTION_OPEN, |out| {
            out.put_short(&broker.vhost);
            out.put_u16(0);
        });
        self.reply(method::CONNECTION_OPEN_OK).await?;
        self.request(method::CHANNEL_OPEN, |out| out.put_short("")).await
    }

    /// For a method whose answer has the next id.
    pub async fn request(
        &mut self,
        id: u32,
        arguments: impl FnOnce(&mut BytesMut),
    ) -> anyhow::Result<()> {
        put_method(&mut self.socket.output, CHANNEL, id, arguments);
        self.reply(id + 1).await.map(drop)
    }

    /// Sends what is waiting, and returns the arguments of the answer.
    async fn reply(&mut self, expected: u32) -> anyhow::Result<Vec<u8>> {
        let Self { socket, timeout, .. } = self;
        let exchange = async {
            socket.send().await?;
            loop {
                let Some(frame) = Frame::parse(&socket.input, FRAME_MAX)? else {
                    socket.receive().await?;
                    continue;
                };
                let arguments = match method_in(frame)? {
                    Some((id, arguments)) if id == expected => Some(arguments.0.to_vec()),
                    Some((id, arguments)) => return Err(unexpected(id, arguments)),
                    None => None,
                };
                socket.discard(frame.size());
                if let Some(arguments) = arguments {
                    return Ok(arguments);
                }
            }
        };
        let answer = tokio::time::timeout(*timeout, exchange).await;
        answer.map_err(|_| anyhow!("the broker has not answered for {timeout:?}"))?
    }

    pub fn begin_closing(&mut self) {
        put_method(&mut self.socket.output, 0, method::CONNECTION_CLOSE, |out| {
            out.put_u16(200);
            out.put_short("");
            out.put_u32(0);
        });
    }

    pub async fn close(&mut self) -> anyhow::Result<()> {
        self.begin_closing();
        self.reply(method::CONNECTION_CLOSE_OK).await.map(drop)
    }
}

/// A method's id and arguments, or `None` for another kind of frame.
#[inline]
pub fn method_in(frame: Frame<'_>) -> anyhow::Result<Option<(u32, Reader<'_>)>> {
    let mut payload = Reader(frame.payload);
    Ok(if frame.kind == amqp::METHOD { Some((payload.u32()?, payload)) } else { None })
}

#[cold]
pub fn unexpected(id: u32, mut arguments: Reader<'_>) -> anyhow::Error {
    match (id, arguments.u16(), arguments.short()) {
        (method::CONNECTION_CLOSE | method::CHANNEL_CLOSE, Ok(code), Ok(text)) => {
            anyhow!("the broker answered {code} {}", String::from_utf8_lossy(text).escape_debug())
        }
        (method::BASIC_NACK, ..) => anyhow!("the broker refused a publish with basic.nack"),
        (method::BASIC_CANCEL, ..) => anyhow!("the broker cancelled a consumer"),
        _ => anyhow!("the broker sent method {},{} out of turn", id >> 16, id & 0xffff),
    }
}
