//! A blocking NSQ client that shares no code with the server and sends whatever it is told to.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

#[derive(Debug, PartialEq)]
pub enum Frame {
    Response(String),
    Error(String),
    Message(Message),
    Closed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub timestamp: u64,
    pub attempts: u16,
    pub id: String,
    pub body: String,
}

/// `body` after its length.
pub fn sized(body: impl AsRef<[u8]>) -> Vec<u8> {
    [&(body.as_ref().len() as u32).to_be_bytes(), body.as_ref()].concat()
}

pub struct Conn<S = TcpStream>(pub BufReader<S>);

impl Conn {
    pub fn open(address: &str) -> Self {
        let mut conn = Self::without_magic(address);
        conn.send("  V2");
        conn
    }

    pub fn without_magic(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(super::PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }
}

impl<S: Read + Write> Conn<S> {
    /// A connection that has closed shows in the next frame.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let stream = self.0.get_mut();
        _ = stream.write_all(bytes.as_ref()).and_then(|()| stream.flush());
        self
    }

    pub fn send_with(&mut self, line: &str, body: impl AsRef<[u8]>) -> &mut Self {
        self.send([line.as_bytes(), b"\n", &sized(body)].concat())
    }

    pub fn send_mpub(&mut self, topic: &str, bodies: &[impl AsRef<[u8]>]) -> &mut Self {
        let count = (bodies.len() as u32).to_be_bytes().to_vec();
        let parts: Vec<_> = [count].into_iter().chain(bodies.iter().map(sized)).collect();
        self.send_with(&format!("MPUB {topic}"), parts.concat())
    }

    #[track_caller]
    pub fn identify(mut self, json: &str) -> Self {
        self.send_with("IDENTIFY", json).ok();
        self
    }

    /// Sends `body` after `line`, and returns the JSON that answers it.
    #[track_caller]
    pub fn ask(&mut self, line: &str, body: impl ToString) -> serde_json::Value {
        serde_json::from_str(&self.send_with(line, body.to_string()).response()).unwrap()
    }

    #[track_caller]
    pub fn subscribe(mut self, topic: &str, channel: &str, rdy: u32) -> Self {
        self.send(format!("SUB {topic} {channel}\nRDY {rdy}\n")).ok();
        self
    }

    pub fn finish(&mut self, message: &Message) -> &mut Self {
        self.send(format!("FIN {}\n", message.id))
    }

    #[track_caller]
    pub fn frame(&mut self) -> Frame {
        let mut read = |len: usize| {
            let mut bytes = vec![0; len];
            match self.0.read_exact(&mut bytes).map_err(|error| error.kind()) {
                Ok(()) => Some(bytes),
                Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
                Err(error) => panic!("no frame came: {error}"),
            }
        };
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let Some(data) = read(4).and_then(|size| read(number(&size) as usize)) else {
            return Frame::Closed;
        };
        match data.split_at(4) {
            ([0, 0, 0, 0], data) => Frame::Response(text(data)),
            ([0, 0, 0, 1], data) => Frame::Error(text(data)),
            ([0, 0, 0, 2], data) => Frame::Message(Message {
                timestamp: number(&data[..8]),
                attempts: number(&data[8..10]) as u16,
                id: text(&data[10..26]),
                body: text(&data[26..]),
            }),
            (kind, _) => panic!("a frame of type {kind:?}"),
        }
    }

    #[track_caller]
    pub fn response(&mut self) -> String {
        match self.frame() {
            Frame::Response(text) => text,
            other => panic!("expected a response, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn ok(&mut self) -> &mut Self {
        assert_eq!(self.response(), "OK");
        self
    }

    /// The code of the next frame, which must be an error.
    #[track_caller]
    pub fn error(&mut self) -> String {
        match self.frame() {
            Frame::Error(text) => text.split(' ').next().unwrap().into(),
            other => panic!("expected an error, got {other:?}"),
        }
    }

    /// The same, where the connection must close after it.
    #[track_caller]
    pub fn fatal(&mut self) -> String {
        let code = self.error();
        assert_eq!(self.frame(), Frame::Closed);
        code
    }

    #[track_caller]
    pub fn message(&mut self) -> Message {
        match self.frame() {
            Frame::Message(message) => message,
            other => panic!("expected a message, got {other:?}"),
        }
    }

    /// Receives and finishes `count` messages, and returns their bodies.
    #[track_caller]
    pub fn consume(&mut self, count: usize) -> Vec<String> {
        let mut bodies = Vec::new();
        for _ in 0..count {
            let message = self.message();
            self.finish(&message);
            bodies.push(message.body);
        }
        bodies
    }

    /// Waits until a consumer's earlier commands have been carried out, and checks that the
    /// server had nothing else to send it.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        for _ in 0..2 {
            assert_eq!(self.send("TOUCH ................\n").error(), "E_TOUCH_FAILED");
        }
    }
}
