//! Discovery through a real etcd, which must be installed (Debian: `etcd-server`).
//!
//! Run with `cargo test -p weirmq-client --features etcd-tests --test etcd`.

#![allow(clippy::unwrap_used, reason = "helpers are test code too")]

mod mock;

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use mock::{Lookupd, Node, PATIENCE, next, until};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use weirmq_client::{Consumer, ConsumerOptions, Discovery, Etcd, Worker};

struct Server {
    address: String,
    peer_address: String,
    process: Option<Child>,
    data: tempfile::TempDir,
}

impl Server {
    fn new() -> Self {
        let ports = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, peer_address] = ports.map(|port| port.local_addr().unwrap().to_string());
        Self { address, peer_address, process: None, data: tempfile::tempdir().unwrap() }
    }

    async fn start(&mut self) {
        let (client, peer) = (&self.address, &self.peer_address);
        let process = Command::new("etcd")
            .arg(format!("--data-dir={}", self.data.path().display()))
            .arg(format!("--listen-client-urls=http://{client}"))
            .arg(format!("--advertise-client-urls=http://{client}"))
            .arg(format!("--listen-peer-urls=http://{peer}"))
            .arg(format!("--initial-advertise-peer-urls=http://{peer}"))
            .arg(format!("--initial-cluster=default=http://{peer}"))
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn();
        self.process = Some(process.expect("these tests need etcd: apt-get install etcd-server"));
        let answers = async {
            while !self.try_post("maintenance/status", json!({})).await.unwrap_or(false) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(PATIENCE, answers).await.expect("etcd did not start");
    }

    async fn try_post(&self, path: &str, body: Value) -> std::io::Result<bool> {
        let body = body.to_string();
        let request =
            format!("POST /v3/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let (mut socket, mut reply) = (TcpStream::connect(&self.address).await?, String::new());
        socket.write_all(request.as_bytes()).await?;
        socket.read_to_string(&mut reply).await?;
        Ok(reply.starts_with("HTTP/1.0 200"))
    }

    async fn post(&self, path: &str, body: Value) {
        assert!(self.try_post(path, body).await.unwrap(), "etcd refused {path}");
    }

    async fn put(&self, key: &str, value: &str) {
        self.post("kv/put", json!({"key": BASE64.encode(key), "value": BASE64.encode(value)}))
            .await;
    }
}

/// Polls so seldom that only the watch can bring news.
fn consumer(discovery: Discovery) -> Consumer {
    let mut options = ConsumerOptions::default();
    options.lookup.poll_interval = Duration::from_hours(1);
    Consumer::with_options(discovery, "t", "c", options).unwrap()
}

#[tokio::test]
async fn nodes_are_followed_through_changes_and_a_restart() {
    let [a, b, outsider] = [Node::start().await, Node::start().await, Node::start().await];
    let mut etcd = Server::new();
    etcd.start().await;
    etcd.put("/nsqd/a", &a.address).await;
    etcd.put("/nsqd/junk", "not an address").await;
    etcd.put("/nsqd0", &outsider.address).await;

    let dead_member = Node::start().await;
    dead_member.change(|state| state.down = true);
    let members = [&dead_member.address, &etcd.address];
    let consumer = consumer(Discovery::EtcdNsqd(Etcd::new(members, "/nsqd/")));
    consumer.ready().await.unwrap();
    assert_eq!(consumer.nodes(), [&*a.address]);

    etcd.process.take().unwrap().kill().await.unwrap();
    a.put("t", &["tea"]);
    let tea = next(&consumer).await;
    etcd.start().await;
    etcd.put("/nsqd/b", &b.address).await;
    until("the new node", || consumer.nodes().len() == 2).await;

    etcd.post("kv/deleterange", json!({"key": BASE64.encode("/nsqd/a")})).await;
    until("the old node go", || consumer.nodes() == [&*b.address]).await;
    tea.finish();
    until("its drain", || a.state().connections == 0).await;
    assert_eq!(a.state().finished, ["tea"]);
}

#[tokio::test]
async fn a_worker_that_starts_before_etcd_finds_its_lookupd_there() {
    let node = Node::with("events", &["tea"]).await;
    let lookupd = Lookupd::listing(&[&node]).await;
    let mut etcd = Server::new();
    let worker = Worker::raw("w")
        .discovery(Discovery::EtcdLookupd(Etcd::new([&etcd.address], "/lookupd/")))
        .job(|body, cx| async move { Ok(cx.publish("out", body)?) });
    let script = async {
        etcd.start().await;
        etcd.put("/lookupd/1", &lookupd.address).await;
        node.has_finished(1).await;
    };
    worker.run_until(script).await.unwrap();
    assert_eq!(node.waiting("out"), ["tea"]);
}

#[tokio::test]
async fn a_cluster_with_authentication_needs_the_password() {
    let node = Node::start().await;
    let mut etcd = Server::new();
    etcd.start().await;
    etcd.put("/nsqd/a", &node.address).await;
    etcd.post("auth/user/add", json!({"name": "root", "password": "sesame"})).await;
    etcd.post("auth/role/add", json!({"name": "root"})).await;
    etcd.post("auth/user/grant", json!({"user": "root", "role": "root"})).await;
    etcd.post("auth/enable", json!({})).await;

    let with = |password: &str| {
        let credentials = Some(("root".into(), password.into()));
        consumer(Discovery::EtcdNsqd(Etcd { credentials, ..Etcd::new([&etcd.address], "/nsqd/") }))
    };
    let error = with("barley").ready().await.unwrap_err().to_string();
    assert!(error.contains("authentication failed") && !error.contains("barley"), "{error}");
    let consumer = with("sesame");
    consumer.ready().await.unwrap();
    assert_eq!(consumer.nodes(), [&*node.address]);
}
