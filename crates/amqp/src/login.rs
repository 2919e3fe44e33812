//! The opening of a connection: who the client is, the limits that both sides keep, and the vhost.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use weirmq_access::{Denial, Login, Need, Pass, Read, Socket, Source};
use weirmq_wire::amqp::{
    self, Frame, PROTOCOL_HEADER, Put, Reader, Table, Value, method, put_method,
};

use crate::fault::{Code, Fault, Result};
use crate::node::Node;

const GUEST: &str = "guest";
const CHANNEL_MAX: u16 = 2047;
const FRAME_MAX: u32 = 128 << 10;
const LEAST_FRAME_MAX: u32 = 4096;
/// The version of RabbitMQ whose behaviour clients can count on.
const VERSION: &str = "4.2.5";
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What a connection has agreed.
pub(crate) struct Terms {
    pub pass: Pass,
    pub vhost: Arc<str>,
    pub channel_max: u16,
    pub frame_max: usize,
    pub heartbeat: Duration,
    pub client: Client,
}

impl Terms {
    pub fn user(&self) -> &str {
        self.pass.user().unwrap_or(GUEST)
    }
}

/// What the client understands, and which library it is where that matters.
#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub cancel_notify: bool,
    pub blocked_notify: bool,
    /// Celery's. It expects a new prefetch to apply to the consumers that it has.
    pub is_py_amqp: bool,
    /// OpenSIPS's. It reads ahead, and looks at what it has only when more comes.
    pub is_librabbitmq: bool,
}

pub(crate) enum Refusal {
    /// The client is told.
    Fault(Fault),
    /// It is not.
    Broken(io::Error),
}

impl<T: Into<Fault>> From<T> for Refusal {
    fn from(fault: T) -> Self {
        Self::Fault(fault.into())
    }
}

/// Writes what is waiting, and reads more.
pub(crate) async fn exchange(socket: &mut Socket) -> io::Result<()> {
    poll_fn(|cx| socket.poll_flush(cx)).await?;
    let before = socket.input.len();
    match poll_fn(|cx| socket.poll_read(cx)).await {
        Read::End if socket.input.len() == before => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

/// The arguments of the next method, which must be this one.
async fn expect(socket: &mut Socket, wanted: u32) -> Result<Bytes, Refusal> {
    loop {
        let Some(frame) = Frame::parse(&socket.input, FRAME_MAX as usize)? else {
            exchange(socket).await.map_err(Refusal::Broken)?;
            continue;
        };
        let (kind, size, mut reader) = (frame.kind, frame.size(), Reader(frame.payload));
        let arguments = match (kind, frame.channel) {
            (amqp::HEARTBEAT, 0) => None,
            (amqp::METHOD, 0) if reader.u32()? == wanted => Some(Bytes::copy_from_slice(reader.0)),
            _ => return Err(Code::CommandInvalid.because("the connection is not open yet").into()),
        };
        bytes::Buf::advance(&mut socket.input, size);
        if let Some(arguments) = arguments {
            return Ok(arguments);
        }
    }
}

/// Goes as far as the client's Start-Ok, and returns its arguments.
pub(crate) async fn greet(hostname: &str, socket: &mut Socket) -> Result<Bytes, Refusal> {
    const VERSION_0_9: &[u8] = b"AMQP\x01\x01\0\x09";
    while socket.input.len() < PROTOCOL_HEADER.len() {
        exchange(socket).await.map_err(Refusal::Broken)?;
    }
    let header = socket.input.split_to(PROTOCOL_HEADER.len());
    if header != PROTOCOL_HEADER[..] && header != VERSION_0_9 {
        socket.output.frames.extend_from_slice(PROTOCOL_HEADER);
        return Err(Refusal::Broken(io::Error::other("it does not speak AMQP 0-9-1")));
    }
    put_start(hostname, &mut socket.output.frames);
    expect(socket, method::CONNECTION_START_OK).await
}

pub(crate) async fn log_in(
    node: &Node,
    socket: &mut Socket,
    listed: &weirmq_access::Client,
) -> Result<Terms, Refusal> {
    let arguments = greet(&node.hostname, socket).await?;
    let mut reader = Reader(&arguments);
    let (properties, mechanism, response) = (reader.table()?, reader.name()?, reader.long()?);
    let can = |what| {
        properties
            .get("capabilities")
            .and_then(Value::as_table)
            .and_then(|all| all.get(what)?.as_bool())
            == Some(true)
    };
    let product = properties.get("product").and_then(Value::as_str);
    let client = Client {
        cancel_notify: can("consumer_cancel_notify"),
        blocked_notify: can("connection.blocked"),
        is_py_amqp: product == Some("py-amqp"),
        is_librabbitmq: product == Some("rabbitmq-c"),
    };
    let text = |key| properties.get(key).and_then(Value::as_str).unwrap_or_default();
    let source = {
        let (details, agent) =
            (&mut *listed.details.lock(), format!("{} {}", text("product"), text("version")));
        details.identify(text("connection_name"), "", agent.trim());
        Source::new(listed.peer, details.tls.as_ref())
    };
    let pass =
        authenticate(node, source, mechanism, response).await.map_err(|fault| {
            match can("authentication_failure_close") {
                true => Refusal::Fault(fault),
                false => Refusal::Broken(io::Error::other(fault.to_string())),
            }
        })?;
    listed.hold(&pass);
    put_method(&mut socket.output.frames, 0, method::CONNECTION_TUNE, |out| {
        out.put_u16(CHANNEL_MAX);
        out.put_u32(FRAME_MAX);
        out.put_u16(node.options.amqp_heartbeat.as_secs() as u16);
    });

    let arguments = expect(socket, method::CONNECTION_TUNE_OK).await?;
    let mut reader = Reader(&arguments);
    let (channel_max, frame_max, heartbeat) = (reader.u16()?, reader.u32()?, reader.u16()?);
    // 0 leaves the limit to the server.
    let channel_max = if channel_max == 0 { CHANNEL_MAX } else { channel_max };
    let frame_max = if frame_max == 0 { FRAME_MAX } else { frame_max };
    if channel_max > CHANNEL_MAX || !(LEAST_FRAME_MAX..=FRAME_MAX).contains(&frame_max) {
        let why = format_args!(
            "channel_max may be {CHANNEL_MAX} at most, and frame_max {LEAST_FRAME_MAX} to {FRAME_MAX}"
        );
        return Err(Code::NotAllowed.because(why).in_method(method::CONNECTION_TUNE_OK).into());
    }

    let arguments = expect(socket, method::CONNECTION_OPEN).await?;
    let vhost = Reader(&arguments).name()?;
    let barred = |why| Code::NotAllowed.because(why).in_method(method::CONNECTION_OPEN);
    pass.check(Need::Namespace(vhost)).map_err(barred)?;
    listed.details.lock().namespace = Some(vhost.into());
    if !node.broker.with(|engine, _| engine.has_vhost(vhost)) {
        let why =
            format_args!("vhost {vhost} not found; `weir vhost add` or --amqp-vhost adds one");
        return Err(Code::NotAllowed.because(why).in_method(method::CONNECTION_OPEN).into());
    }
    put_method(&mut socket.output.frames, 0, method::CONNECTION_OPEN_OK, |out| out.put_short(""));
    let heartbeat = Duration::from_secs(heartbeat.into());
    Ok(Terms {
        pass,
        vhost: vhost.into(),
        channel_max,
        frame_max: frame_max as usize,
        heartbeat,
        client,
    })
}

fn put_start(hostname: &str, out: &mut BytesMut) {
    put_method(out, 0, method::CONNECTION_START, |out| {
        out.extend_from_slice(&[0, 9]);
        out.put_nested(|properties| {
            properties.put_short("capabilities");
            properties.put_u8(b'F');
            properties.put_nested(|all| {
                CAPABILITIES.iter().for_each(|one| all.put_entry(one, Value::TRUE))
            });
            for (key, text) in [
                ("cluster_name", hostname),
                ("copyright", "The Weir authors"),
                ("information", "Licensed under MIT or Apache-2.0"),
                ("platform", "Rust"),
                ("product", "Weir"),
                ("version", VERSION),
                ("weir_version", env!("CARGO_PKG_VERSION")),
            ] {
                properties.put_entry(key, Value::text(text));
            }
        });
        out.put_long("PLAIN AMQPLAIN ANONYMOUS");
        out.put_long("en_US");
    });
}

/// A node that needs no login has the one user that AMQP's clients expect.
async fn authenticate(
    node: &Node,
    source: Source,
    mechanism: &str,
    response: &[u8],
) -> Result<Pass> {
    let entry = |key| Table(response).get(key).and_then(Value::as_bytes);
    let (name, password) = match mechanism {
        "PLAIN" => {
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
            (parts.next(), parts.next())
        }
        "AMQPLAIN" => (entry("LOGIN"), entry("PASSWORD")),
        "ANONYMOUS" => (Some(GUEST.as_bytes()), Some(GUEST.as_bytes())),
        _ => {
            return Err(Code::CommandInvalid
                .because(format_args!("unknown authentication mechanism '{mechanism}'")));
        }
    };
    let (name, password) = (name.unwrap_or_default(), password.unwrap_or_default());
    let outcome = match node.gate.anonymous() {
        Some(pass) if [name, password] == [GUEST.as_bytes(); 2] => {
            node.gate.check_guest(source.peer).map(|()| pass)
        }
        Some(_) => Err(Denial::Wrong("this node has no users but guest:guest".into())),
        None => {
            node.gate
                .log_in(&Login { name: Some(name.into()), secret: password.into(), source })
                .await
        }
    };
    outcome.map_err(|why| {
        Code::AccessRefused.because(format_args!(
            "Login was refused using authentication mechanism {mechanism}: {why}"
        ))
    })
}
