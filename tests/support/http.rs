use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

/// One request on a connection of its own.
pub fn http(address: &str, method: &str, path: &str, body: &[u8]) -> Reply {
    http_as("", address, method, path, body)
}

/// The same with a bearer token, unless `secret` is empty.
pub fn http_as(secret: &str, address: &str, method: &str, path: &str, body: &[u8]) -> Reply {
    let login = if secret.is_empty() {
        secret.into()
    } else {
        format!("Authorization: Bearer {secret}\r\n")
    };
    let head = format!(
        "{method} {path} HTTP/1.1\r\nHost: {address}\r\n{login}Content-Length: {}\r\n",
        body.len()
    );
    Reply::to(address, &[head.as_bytes(), b"Connection: close\r\n\r\n", body].concat())
}

impl Reply {
    /// Sends these very bytes, and reads until the server closes.
    pub fn to(address: &str, request: &[u8]) -> Self {
        let (mut stream, mut text) = (TcpStream::connect(address).unwrap(), String::new());
        stream.set_read_timeout(Some(super::PATIENCE)).unwrap();
        stream.write_all(request).unwrap();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Such as `400 MSG_EMPTY`.
    #[track_caller]
    pub fn error(&self) -> String {
        format!("{} {}", self.status, self.json()["message"].as_str().unwrap())
    }
}
