//! A node's end of the registration protocol, which sends whatever it is told to.

use std::io::Read;

use serde_json::{Value, json};

use crate::support::Conn;

pub struct Producer(pub Conn);

/// A node that nobody dials. Its HTTP port is one above its TCP port.
pub fn identity(port: u16) -> Value {
    json!({
        "hostname": "box",
        "broadcast_address": "127.0.0.1",
        "tcp_port": port,
        "http_port": port + 1,
        "version": "1.3.0",
    })
}

impl Producer {
    pub fn open(address: &str) -> Self {
        let mut conn = Conn::without_magic(address);
        conn.send("  V1");
        Self(conn)
    }

    /// Identifies itself, and registers each `topic` or `topic channel`.
    pub fn with(address: &str, port: u16, names: &[&str]) -> Self {
        let mut producer = Self::open(address);
        producer.identify(&identity(port));
        names.iter().for_each(|name| producer.must(&format!("REGISTER {name}")));
        producer
    }

    pub fn identify(&mut self, identity: &Value) -> Value {
        self.0.send_with("IDENTIFY", identity.to_string());
        serde_json::from_str(&self.reply()).unwrap()
    }

    pub fn reply(&mut self) -> String {
        let mut len = [0; 4];
        self.0.0.read_exact(&mut len).unwrap();
        let mut data = vec![0; u32::from_be_bytes(len) as usize];
        self.0.0.read_exact(&mut data).unwrap();
        String::from_utf8(data).unwrap()
    }

    #[track_caller]
    pub fn must(&mut self, line: &str) {
        self.0.send(format!("{line}\n"));
        assert_eq!(self.reply(), "OK", "{line}");
    }

    /// The code of the error that answers `bytes`, after which the connection must close.
    pub fn refused(mut self, bytes: impl AsRef<[u8]>) -> String {
        self.0.send(bytes);
        let error = self.reply();
        assert_eq!(self.0.0.read(&mut [0]).unwrap(), 0, "it is still open after {error}");
        error.split(' ').next().unwrap().into()
    }
}
