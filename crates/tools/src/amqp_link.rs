//! One AMQP connection with one channel, on raw frames: logging in, requests and closing.
//! The benchmark and the event router share it.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{BufMut, BytesMut};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use weirmq_client::TlsOptions;
use weirmq_wire::amqp::{self, Frame, PROTOCOL_HEADER, Put, Reader, Value, method, put_method};

use crate::socket::{Socket, dial};

pub const CHANNEL: u16 = 1;
/// What RabbitMQ and Weir offer.
pub const FRAME_MAX: usize = 128 << 10;

/// Where the broker is, and how to log in.
#[derive(Clone)]
pub struct Broker {
    host: String,
    port: u16,
    tls: Option<TlsOptions>,
    /// As PLAIN takes it.
    login: Vec<u8>,
    vhost: Vec<u8>,
    /// For each answer.
    timeout: Duration,
    /// For the socket to open, TLS included.
    pub connect_timeout: Duration,
    /// The largest frame to ask for, from 4096 to [`FRAME_MAX`].
    pub frame_max: usize,
    /// Seconds, or 0 for none. Whoever asks for heartbeats has to send them.
    pub heartbeat: u16,
    /// What the broker shows as the client.
    pub product: &'static str,
}

impl Broker {
    /// Errors name the `option` and do not repeat the URL, which may have a password in it.
    pub fn new(
        option: &str,
        url: &str,
        tls: Option<TlsOptions>,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let form = || format!("{option} must be amqp[s]://[USER:PASSWORD@]HOST[:PORT][/VHOST]");
        let url = Url::parse(url).with_context(form)?;
        ensure!(url.query().is_none() && url.fragment().is_none(), form());
        let (port, tls) = match (url.scheme(), tls) {
            ("amqp", None) => (5672, None),
            ("amqp", Some(_)) => bail!("TLS needs an amqps:// {option}"),
            ("amqps", tls) => (5671, Some(tls.unwrap_or_default())),
            _ => bail!(form()),
        };
        let or = |text: &str, default| {
            percent_decode_str(if text.is_empty() { default } else { text }).collect::<Vec<u8>>()
        };
        let (user, password) = (url.username(), url.password().unwrap_or_default());
        let vhost = or(url.path().strip_prefix('/').unwrap_or_default(), "/");
        ensure!(vhost.len() <= 255, "the vhost in {option} is over 255 bytes");
        Ok(Self {
            host: url.host_str().with_context(form)?.into(),
            port: url.port().unwrap_or(port),
            tls,
            login: [Vec::new(), or(user, "guest"), or(password, "guest")].join(&0),
            vhost,
            timeout,
            connect_timeout: timeout,
            frame_max: FRAME_MAX,
            heartbeat: 0,
            product: "weir bench",
        })
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// `read_size` must hold the largest frame that will come.
    pub async fn connect(&self, read_size: usize) -> anyhow::Result<Link> {
        let Self { host, port, connect_timeout: timeout, .. } = self;
        let stream = tokio::time::timeout(*timeout, dial(host, *port, self.tls.as_ref())).await;
        let stream = stream.with_context(|| format!("not connected in {timeout:?}"))??;
        let socket = Socket::new(stream, read_size);
        let mut link = Link { socket, frame_max: FRAME_MAX, timeout: self.timeout };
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
                out.put_entry("product", Value::text(broker.product));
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
            (_, 0) => broker.frame_max,
            (_, size @ ..4096) => bail!("the broker offers a frame_max of {size}, under 4096"),
            (_, size) => size.min(broker.frame_max),
        };
        put_method(&mut self.socket.output, 0, method::CONNECTION_TUNE_OK, |out| {
            out.put_u16(CHANNEL);
            out.put_u32(self.frame_max as u32);
            out.put_u16(broker.heartbeat);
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
                    // A consumer may be sent more until its channel's close is answered.
                    Some((method::BASIC_DELIVER, _)) if expected == method::CHANNEL_CLOSE_OK => {
                        None
                    }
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
        put_method(&mut self.socket.output, 0, method::CONNECTION_CLOSE, put_goodbye);
    }

    pub async fn close_channel(&mut self) -> anyhow::Result<()> {
        self.request(method::CHANNEL_CLOSE, put_goodbye).await
    }

    pub async fn close(&mut self) -> anyhow::Result<()> {
        self.begin_closing();
        self.reply(method::CONNECTION_CLOSE_OK).await.map(drop)
    }
}

fn put_goodbye(out: &mut BytesMut) {
    out.put_u16(200);
    out.put_short("");
    out.put_u32(0);
}

/// The broker is up, and objects to what was asked of it.
#[derive(Debug)]
pub struct ChannelClosed(String);

impl std::fmt::Display for ChannelClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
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
            let why = format!(
                "the broker answered {code} {}",
                String::from_utf8_lossy(text).escape_debug()
            );
            if id == method::CHANNEL_CLOSE { anyhow!(ChannelClosed(why)) } else { anyhow!(why) }
        }
        (method::BASIC_NACK, ..) => anyhow!("the broker refused a publish with basic.nack"),
        (method::BASIC_CANCEL, ..) => anyhow!("the broker cancelled a consumer"),
        _ => anyhow!("the broker sent method {},{} out of turn", id >> 16, id & 0xffff),
    }
}
