//! A mock auth server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub struct AuthServer {
    pub address: String,
    /// A status and a body. Status 0 hangs up, and 1 never answers.
    answer: Arc<Mutex<(u16, Value)>>,
    /// The path and query of each request.
    asked: Arc<Mutex<Vec<String>>>,
}

impl AuthServer {
    pub fn start(status: u16, body: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server =
            Self { address, answer: Arc::new((status, body).into()), asked: Arc::default() };
        let (answer, asked) = (server.answer.clone(), server.asked.clone());
        std::thread::spawn(move || {
            let mut ignored = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                asked
                    .lock()
                    .unwrap()
                    .extend(head.first().and_then(|l| l.split(' ').nth(1)).map(Into::into));
                match &*answer.lock().unwrap() {
                    (0, _) => {}
                    (1, _) => ignored.push(stream),
                    (status, body) => _ = write!(stream, "HTTP/1.0 {status} X\r\n\r\n{body}"),
                }
            }
        });
        server
    }

    /// Lets any secret publish and subscribe to the topics that match.
    pub fn granting(topics: &str) -> Self {
        let grant =
            json!({"topic": topics, "channels": [".*"], "permissions": ["publish", "subscribe"]});
        Self::start(200, json!({"ttl": 3600, "authorizations": [grant]}))
    }

    pub fn flag(&self) -> String {
        format!("--auth-http-address={}", self.address)
    }

    pub fn answer(&self, status: u16, body: Value) {
        *self.answer.lock().unwrap() = (status, body);
    }

    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }
}
