//! A blocking client that sends whatever it is told to. It speaks on channel `on`.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

pub use bytes::{BufMut, BytesMut};
pub use weirmq_wire::amqp::method::*;
pub use weirmq_wire::amqp::{self, Properties, Property, Put, Reader, Value};

pub use crate::support::{Weir, wait_until};

pub const FRAME_MAX: u32 = 128 << 10;
/// Bits of `queue.declare`.
pub const PASSIVE: u8 = 1;
pub const DURABLE: u8 = 2;
pub const EXCLUSIVE: u8 = 4;
pub const AUTO_DELETE: u8 = 8;
pub const NO_TABLE: u32 = 0;
pub const NO_PROPERTIES: &[u8] = &[0, 0];

/// Integers are as wide as their type, a `&str` is a short string, and a `BytesMut` a long one.
pub trait Field {
    fn put_into(&self, out: &mut BytesMut);
}

macro_rules! fields_of {
    ($($kind:ty => $put:ident),*) => {$(
        impl Field for $kind {
            fn put_into(&self, out: &mut BytesMut) {
                out.$put(self.clone());
            }
        }
    )*};
}
fields_of!(u8 => put_u8, u16 => put_u16, u32 => put_u32, u64 => put_u64, &str => put_short, BytesMut => put_long);

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    let mut out = BytesMut::new();
    amqp::put_frame_head(&mut out, kind, channel, payload.len());
    out.extend_from_slice(payload);
    amqp::end_frame(&mut out, None);
    out.into()
}

pub fn method(channel: u16, id: u32, fields: &[&dyn Field]) -> Vec<u8> {
    let mut out = BytesMut::new();
    amqp::put_method(&mut out, channel, id, |out| fields.iter().for_each(|one| one.put_into(out)));
    out.into()
}

pub fn header(channel: u16, size: usize, properties: &[u8]) -> Vec<u8> {
    let mut out = BytesMut::new();
    amqp::put_content_header(&mut out, channel, size, properties);
    out.into()
}

pub fn table(entries: &[(&str, Value<'_>)]) -> BytesMut {
    let mut out = BytesMut::new();
    entries.iter().for_each(|&(key, value)| out.put_entry(key, value));
    out
}

pub fn small(number: &u8) -> Value<'_> {
    Value { kind: b'B', bytes: std::slice::from_ref(number) }
}

pub fn nested(table: &[u8]) -> Value<'_> {
    Value { kind: b'F', bytes: table }
}

pub fn property(which: Property, value: &[u8]) -> BytesMut {
    let mut out = BytesMut::new();
    Properties::default().with(which, Some(value)).put(&mut out);
    out
}

/// What a client says as it opens a connection.
#[derive(Clone, Copy)]
pub struct Hello {
    pub protocol: &'static [u8],
    pub product: &'static str,
    /// Whether it lists the capabilities that change what the server sends.
    pub capable: bool,
    pub mechanism: &'static str,
    pub response: &'static str,
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat: u16,
    pub vhost: &'static str,
}

pub const HELLO: Hello = Hello {
    protocol: amqp::PROTOCOL_HEADER,
    product: "test",
    capable: true,
    mechanism: "PLAIN",
    response: "\0guest\0guest",
    channel_max: 2047,
    frame_max: FRAME_MAX,
    heartbeat: 0,
    vhost: "/",
};

#[derive(Debug, PartialEq, Eq)]
pub enum Closed {
    Channel(u16),
    Connection(u16),
    /// With no word.
    Socket,
}

#[derive(Debug)]
pub struct Got {
    pub tag: u64,
    pub redelivered: bool,
    pub body: String,
}

pub struct Client<S = TcpStream> {
    pub stream: BufReader<S>,
    pub on: u16,
    frame_max: usize,
}

pub fn dial(address: &str) -> TcpStream {
    crate::support::Conn::without_magic(address).0.into_inner()
}

impl Hello {
    pub fn to(self, weir: &Weir) -> Result<Client, Closed> {
        self.over(dial(&weir.amqp))
    }

    /// Opens the connection, and channel 1.
    pub fn over<S: Read + Write>(self, stream: S) -> Result<Client<S>, Closed> {
        let frame_max = if self.frame_max == 0 { FRAME_MAX } else { self.frame_max } as usize;
        let mut client = Client { stream: BufReader::new(stream), on: 0, frame_max };
        let all = ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
        let able = table(&all.map(|one| (one, Value::TRUE))[..if self.capable { 3 } else { 0 }]);
        let about =
            table(&[("product", Value::text(self.product)), ("capabilities", nested(&able))]);
        client.raw(self.protocol).answer(CONNECTION_START)?;
        let response = BytesMut::from(self.response);
        client.send(CONNECTION_START_OK, &[&about, &self.mechanism, &response, &"en_US"]);
        client.answer(CONNECTION_TUNE)?;
        client.send(CONNECTION_TUNE_OK, &[&self.channel_max, &self.frame_max, &self.heartbeat]);
        client.send(CONNECTION_OPEN, &[&self.vhost, &"", &1u8]).answer(CONNECTION_OPEN_OK)?;
        client.open(1);
        Ok(client)
    }
}

#[track_caller]
pub fn connect(weir: &Weir) -> Client {
    HELLO.to(weir).unwrap()
}

impl<S: Read + Write> Client<S> {
    /// A connection that has closed shows in the next frame.
    pub fn raw(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        _ = self.stream.get_mut().write_all(bytes.as_ref());
        self
    }

    pub fn send(&mut self, id: u32, fields: &[&dyn Field]) -> &mut Self {
        self.raw(method(self.on, id, fields))
    }

    /// Its type, channel and payload.
    #[track_caller]
    pub fn frame(&mut self) -> Option<(u8, u16, Vec<u8>)> {
        let mut read = |len: usize| {
            let mut bytes = vec![0; len];
            match self.stream.read_exact(&mut bytes).map_err(|error| error.kind()) {
                Ok(()) => Some(bytes),
                Err(ErrorKind::WouldBlock) => panic!("no frame came"),
                Err(_) => None,
            }
        };
        let head = read(7)?;
        let mut head = Reader(&head);
        let (kind, channel, len) = (head.u8().ok()?, head.u16().ok()?, head.u32().ok()? as usize);
        let mut payload = read(len + 1)?;
        assert!(payload.pop() == Some(0xce) && len + 8 <= self.frame_max);
        Some((kind, channel, payload))
    }

    /// The next method, which has to be this one or a close. Heartbeats are passed over.
    #[track_caller]
    pub fn answer(&mut self, wanted: u32) -> Result<Vec<u8>, Closed> {
        loop {
            let (kind, channel, payload) = self.frame().ok_or(Closed::Socket)?;
            let mut fields = Reader(&payload);
            match (kind, fields.u32().unwrap_or(0)) {
                (amqp::HEARTBEAT, _) => {}
                (amqp::METHOD, id) if id == wanted => return Ok(fields.0.into()),
                (amqp::METHOD, CHANNEL_CLOSE) => {
                    self.raw(method(channel, CHANNEL_CLOSE_OK, &[]));
                    return Err(Closed::Channel(fields.u16().unwrap()));
                }
                (amqp::METHOD, CONNECTION_CLOSE) => {
                    self.raw(method(0, CONNECTION_CLOSE_OK, &[]));
                    assert_eq!(self.frame(), None);
                    return Err(Closed::Connection(fields.u16().unwrap()));
                }
                (kind, id) => panic!("expected {wanted:#x}, got {id:#x} in a frame of type {kind}"),
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self, wanted: u32) -> Vec<u8> {
        self.answer(wanted).unwrap()
    }

    #[track_caller]
    pub fn closed(&mut self) -> Closed {
        self.answer(0).unwrap_err()
    }

    /// For a method whose reply has the next number.
    #[track_caller]
    pub fn call(&mut self, id: u32, fields: &[&dyn Field]) -> Vec<u8> {
        self.send(id, fields).expect(id + 1)
    }

    /// Checks that the server has acted on all that was sent, and has nothing else to say.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        for _ in 0..2 {
            self.call(CHANNEL_FLOW, &[&1u8]);
        }
    }

    #[track_caller]
    pub fn open(&mut self, channel: u16) -> &mut Self {
        self.on = channel;
        self.call(CHANNEL_OPEN, &[&""]);
        self
    }

    #[track_caller]
    pub fn with_confirms(mut self) -> Self {
        self.call(CONFIRM_SELECT, &[&0u8]);
        self
    }

    /// Waits until the publish with this number is confirmed.
    #[track_caller]
    pub fn confirmed(&mut self, number: u64) {
        while Reader(&self.expect(BASIC_ACK)).u64().unwrap() < number {}
    }

    /// Gives its ready messages and its consumers.
    pub fn declare(
        &mut self,
        queue: &str,
        bits: u8,
        arguments: &[(&str, Value<'_>)],
    ) -> Result<(u32, u32), Closed> {
        self.send(QUEUE_DECLARE, &[&0u16, &queue, &bits, &table(arguments)]);
        let reply = self.answer(QUEUE_DECLARE_OK).inspect_err(|closed| {
            if let Closed::Channel(_) = closed {
                self.open(self.on);
            }
        })?;
        let mut counts = Reader(&reply[reply.len() - 8..]);
        Ok((counts.u32().unwrap(), counts.u32().unwrap()))
    }

    pub fn counts(&mut self, queue: &str) -> Option<(u32, u32)> {
        self.declare(queue, PASSIVE, &[]).ok()
    }

    /// Declares a durable queue, and publishes to it.
    #[track_caller]
    pub fn fill(&mut self, queue: &str, bodies: &[&str]) -> &mut Self {
        self.declare(queue, DURABLE, &[]).unwrap();
        bodies.iter().for_each(|body| _ = self.publish(queue, body));
        self
    }

    #[track_caller]
    pub fn exchange(&mut self, name: &str, kind: &str) {
        self.call(EXCHANGE_DECLARE, &[&0u16, &name, &kind, &DURABLE, &NO_TABLE]);
    }

    /// `id` binds a queue or an exchange.
    #[track_caller]
    pub fn bind(&mut self, id: u32, to: &str, from: &str, key: &str) {
        self.call(id, &[&0u16, &to, &from, &key, &0u8, &NO_TABLE]);
    }

    pub fn message(&self, exchange: &str, key: &str, properties: &[u8], body: &str) -> Vec<u8> {
        let mut frames = BytesMut::new();
        amqp::put_content_header(&mut frames, self.on, body.len(), properties);
        amqp::put_body(&mut frames, self.on, body.as_bytes(), self.frame_max);
        [&method(self.on, BASIC_PUBLISH, &[&0u16, &exchange, &key, &0u8]), &frames[..]].concat()
    }

    pub fn publish(&mut self, queue: &str, body: &str) -> &mut Self {
        self.raw(self.message("", queue, NO_PROPERTIES, body))
    }

    #[track_caller]
    pub fn consume(&mut self, queue: &str) -> &mut Self {
        self.call(BASIC_CONSUME, &[&0u16, &queue, &"", &0u8, &NO_TABLE]);
        self
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Got {
        let fields = self.expect(BASIC_DELIVER);
        self.content(Reader(&fields[1 + usize::from(fields[0])..]))
    }

    /// The queue must have a message.
    #[track_caller]
    pub fn get(&mut self, queue: &str) -> Got {
        let fields = self.call(BASIC_GET, &[&0u16, &queue, &0u8]);
        self.content(Reader(&fields))
    }

    fn content(&mut self, mut fields: Reader<'_>) -> Got {
        let size = Reader(&self.frame().unwrap().2[4..]).u64().unwrap();
        let mut body = Vec::new();
        while (body.len() as u64) < size {
            body.extend(self.frame().unwrap().2);
        }
        let (tag, redelivered) = (fields.u64().unwrap(), fields.u8() == Ok(1));
        Got { tag, redelivered, body: String::from_utf8(body).unwrap() }
    }

    pub fn ack(&mut self, tag: u64) -> &mut Self {
        self.send(BASIC_ACK, &[&tag, &0u8])
    }

    /// Gets and acknowledges all that is ready.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        let all: Vec<_> = (0..self.counts(queue).unwrap().0).map(|_| self.get(queue)).collect();
        all.iter().for_each(|got| _ = self.ack(got.tag));
        all.into_iter().map(|got| got.body).collect()
    }
}
