//! A node and a lookupd in the test's own process, which can be made to misbehave.
//!
//! The node has one channel for each topic. It records delays and does not wait them out.

#![allow(dead_code, clippy::unwrap_used, reason = "each test program uses only a part")]

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use weirmq_client::{Consumer, Message};
use weirmq_wire::Stream;
use weirmq_wire::nsq::{self, Compressed, Compression, Identify, IdentifyReply};

pub const PATIENCE: Duration = Duration::from_secs(20);
pub const MAX_MSG_SIZE: usize = 1000;

pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("never saw {what}"));
}

pub async fn next(consumer: &Consumer) -> Message {
    tokio::time::timeout(PATIENCE, consumer.recv()).await.expect("no message came").unwrap()
}

#[derive(Default)]
pub struct State {
    /// Every command line received.
    pub log: Vec<String>,
    pub finished: Vec<String>,
    /// Bodies with their attempts so far.
    pub topics: HashMap<String, VecDeque<(Vec<u8>, u16)>>,
    pub connections: usize,
    /// Hangs up on every connection.
    pub down: bool,
    /// Stores publishes, and holds back their `OK`.
    pub mute: bool,
    /// Answers publishes with this error.
    pub publish_error: Option<&'static str>,
    /// Sent once, to some connection.
    pub inject: Vec<u8>,
    pub secret: Option<&'static str>,
    pub tls: Option<TlsAcceptor>,
    next_id: u64,
}

pub struct Node {
    pub address: String,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

struct Shared {
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

async fn listen<F>(
    serve: impl Fn(Box<dyn Stream>) -> F + Send + 'static,
) -> (String, AbortOnDropHandle<()>)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            connections.spawn(serve(Box::new(socket)));
        }
    });
    (address, AbortOnDropHandle::new(server))
}

impl Node {
    pub async fn start() -> Self {
        let shared = Arc::new(Shared { state: Mutex::default(), changed: watch::Sender::new(()) });
        let served = shared.clone();
        let (address, _server) = listen(move |stream| serve(served.clone(), stream)).await;
        Self { address, shared, _server }
    }

    pub async fn with(topic: &str, bodies: &[&str]) -> Self {
        let node = Self::start().await;
        node.put(topic, bodies);
        node
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.shared.changed.send_replace(());
    }

    pub fn put(&self, topic: &str, bodies: &[&str]) {
        let bodies = bodies.iter().map(|body| (body.as_bytes().to_vec(), 0));
        self.change(|state| state.topics.entry(topic.into()).or_default().extend(bodies));
    }

    pub fn waiting(&self, topic: &str) -> Vec<String> {
        let state = self.state();
        let bodies = state.topics.get(topic).into_iter().flatten();
        bodies.map(|(body, _)| String::from_utf8_lossy(body).into()).collect()
    }

    /// The last word of each command line that starts with `verb`.
    pub fn saw(&self, verb: &str) -> Vec<String> {
        let state = self.state();
        let lines = state.log.iter().filter(|line| line.starts_with(verb));
        lines.map(|line| line.rsplit(' ').next().unwrap().into()).collect()
    }

    pub async fn has_finished(&self, count: usize) {
        until("enough FINs", || self.state().finished.len() >= count).await;
    }
}

async fn sized(stream: &mut (impl Stream + ?Sized)) -> io::Result<Vec<u8>> {
    let mut body = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut body).await.map(|_| body)
}

async fn respond(stream: &mut impl Stream, data: &[u8]) -> io::Result<()> {
    let mut out = BytesMut::new();
    nsq::put_response(&mut out, data);
    stream.write_all(&out).await?;
    stream.flush().await
}

async fn handshake(shared: &Shared, mut stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
    stream.read_exact(&mut [0; b"  V2IDENTIFY\n".len()]).await?;
    let asked = Identify::parse(&sized(&mut stream).await?)?;
    let tls = shared.state.lock().tls.clone().filter(|_| asked.tls_v1);
    let reply = IdentifyReply {
        max_rdy_count: 2500,
        msg_timeout: if asked.msg_timeout > 0 { asked.msg_timeout as u64 } else { 60_000 },
        tls_v1: tls.is_some(),
        snappy: asked.snappy,
        deflate: asked.deflate,
        deflate_level: 6,
        auth_required: shared.state.lock().secret.is_some(),
        ..IdentifyReply::default()
    };
    respond(&mut stream, &serde_json::to_vec(&reply)?).await?;
    if let Some(tls) = tls {
        stream = Box::new(tls.accept(stream).await?);
        respond(&mut stream, b"OK").await?;
    }
    if asked.snappy || asked.deflate {
        let kind = if asked.snappy { Compression::Snappy } else { Compression::Deflate(6) };
        stream = Box::new(Compressed::new(stream, kind, BytesMut::new()));
        respond(&mut stream, b"OK").await?;
    }
    Ok(stream)
}

async fn serve(shared: Arc<Shared>, stream: Box<dyn Stream>) -> io::Result<()> {
    let mut changed = shared.changed.subscribe();
    if shared.state.lock().down {
        return Ok(());
    }
    let mut stream = BufReader::new(handshake(&shared, stream).await?);
    shared.state.lock().connections += 1;
    let mut client = Client {
        shared: shared.clone(),
        topic: String::new(),
        ready: 0,
        owed: 0,
        held: HashMap::new(),
    };
    let mut out = BytesMut::new();
    while !shared.state.lock().down {
        client.push(&mut out);
        stream.write_all(&out.split()).await?;
        stream.flush().await?;
        tokio::select! {
            _ = changed.changed() => continue,
            input = stream.fill_buf() => if input?.is_empty() { break },
        }
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        let words: Vec<_> = line.split_whitespace().collect();
        let has_body = words[0].ends_with("PUB") || words[0] == "AUTH";
        let body = if has_body { sized(&mut stream).await? } else { Vec::new() };
        if let Err(error) = client.obey(&words, body, &mut out) {
            nsq::put_error(&mut out, error.as_bytes());
            stream.write_all(&out).await?;
            return stream.flush().await;
        }
        shared.changed.send_replace(());
    }
    Ok(())
}

struct Client {
    shared: Arc<Shared>,
    topic: String,
    ready: usize,
    /// Publishes not yet answered.
    owed: usize,
    held: HashMap<Vec<u8>, (Vec<u8>, u16)>,
}

impl Client {
    fn push(&mut self, out: &mut BytesMut) {
        let state = &mut *self.shared.state.lock();
        out.extend(state.inject.drain(..));
        if !state.mute {
            (0..std::mem::take(&mut self.owed)).for_each(|_| nsq::put_response(out, b"OK"));
        }
        while self.held.len() < self.ready {
            let waiting = state.topics.get_mut(&self.topic).and_then(VecDeque::pop_front);
            let Some((body, attempts)) = waiting else { break };
            state.next_id += 1;
            let (id, attempts) = (nsq::format_id(state.next_id), attempts + 1);
            nsq::put_message(out, &nsq::Message { timestamp: 1, attempts, id, body: &body });
            self.held.insert(id.into(), (body, attempts));
        }
    }

    fn obey(
        &mut self,
        words: &[&str],
        body: Vec<u8>,
        out: &mut BytesMut,
    ) -> Result<(), &'static str> {
        let state = &mut *self.shared.state.lock();
        state.log.push(words.join(" "));
        match *words {
            ["AUTH"] if state.secret.map(str::as_bytes) == Some(&body) => {
                nsq::put_response(out, b"{}")
            }
            ["AUTH"] => return Err("E_UNAUTHORIZED wrong secret"),
            ["SUB", topic, _] => {
                self.topic = topic.into();
                nsq::put_response(out, b"OK");
            }
            ["RDY", count] => self.ready = count.parse().unwrap(),
            ["FIN", id] => {
                let (body, _) = self.held.remove(id.as_bytes()).expect("FIN of a held message");
                state.finished.push(String::from_utf8_lossy(&body).into());
            }
            ["REQ", id, _] => {
                let message = self.held.remove(id.as_bytes()).expect("REQ of a held message");
                state.topics.entry(self.topic.clone()).or_default().push_back(message);
            }
            ["CLS"] => {
                self.ready = 0;
                nsq::put_response(out, b"CLOSE_WAIT");
            }
            ["NOP"] | ["TOUCH", _] => {}
            [verb @ ("PUB" | "DPUB" | "MPUB"), topic, ..] => {
                state.publish_error.map_or(Ok(()), Err)?;
                let bodies = if verb == "MPUB" { members(&body) } else { vec![body] };
                if bodies.iter().any(|body| body.len() > MAX_MSG_SIZE) {
                    return Err("E_BAD_MESSAGE too big");
                }
                let queue = state.topics.entry(topic.into()).or_default();
                queue.extend(bodies.into_iter().map(|body| (body, 0)));
                self.owed += 1;
            }
            _ => return Err("E_INVALID"),
        }
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.connections -= 1;
        let held = self.held.drain().map(|(_, message)| message);
        state.topics.entry(self.topic.clone()).or_default().extend(held);
    }
}

fn members(mut body: &[u8]) -> Vec<Vec<u8>> {
    let count = body.get_u32();
    let member = |_| {
        let len = body.get_u32() as usize;
        body.copy_to_bytes(len).to_vec()
    };
    (0..count).map(member).collect()
}

pub struct Lookupd {
    pub address: String,
    /// What it lists, for any topic. `None` makes it answer 500.
    pub nodes: Arc<Mutex<Option<Vec<String>>>>,
    /// The head of every request.
    pub requests: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<()>,
}

impl Lookupd {
    pub async fn listing(listed: &[&Node]) -> Self {
        let nodes: Arc<Mutex<Option<Vec<String>>>> = Arc::default();
        let requests: Arc<Mutex<Vec<String>>> = Arc::default();
        let shared = (nodes.clone(), requests.clone());
        let (address, _server) = listen(move |stream| {
            let (nodes, requests) = shared.clone();
            async move {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await? > 2 {}
                let (status, body) = answer(nodes.lock().as_deref(), head.contains("/lookup"));
                requests.lock().push(head);
                let reply = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}");
                stream.write_all(reply.as_bytes()).await
            }
        })
        .await;
        let lookupd = Self { address, nodes, requests, _server };
        lookupd.list(listed);
        lookupd
    }

    pub fn list(&self, nodes: &[&Node]) {
        *self.nodes.lock() = Some(nodes.iter().map(|node| node.address.clone()).collect());
    }

    pub async fn is_asked(&self, times: usize) {
        let target = self.requests.lock().len() + times;
        until("more lookups", || self.requests.lock().len() >= target).await;
    }
}

fn answer(nodes: Option<&[String]>, for_topic: bool) -> (u16, serde_json::Value) {
    let producer = |address: &String| {
        let (host, port) = address.split_once(':').unwrap();
        json!({"broadcast_address": host, "tcp_port": port.parse::<u16>().unwrap()})
    };
    match nodes {
        None => (500, json!({"message": "INTERNAL_ERROR"})),
        Some([]) if for_topic => (404, json!({"message": "TOPIC_NOT_FOUND"})),
        Some(nodes) => (200, json!({"producers": nodes.iter().map(producer).collect::<Vec<_>>()})),
    }
}
