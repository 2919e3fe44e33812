use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Output};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Conn, Reply, http, own_host, wait_until, weir};

/// Nodes on loopback addresses of their own, with the usual ports. Dropping it kills them.
pub struct Group {
    pub hosts: Vec<String>,
    /// For every node.
    pub flags: Vec<String>,
    pub scratch: TempDir,
    children: Vec<Option<Child>>,
}

impl Group {
    /// Three peers and a spare, none of them started.
    pub fn stopped(flags: &[&str]) -> Self {
        let mut hosts: Vec<_> = (0..4).map(|_| own_host()).collect();
        hosts[..3].sort();
        let (flags, scratch) =
            (flags.iter().map(|&flag| flag.into()).collect(), tempfile::tempdir());
        Self { hosts, flags, scratch: scratch.unwrap(), children: (0..4).map(|_| None).collect() }
    }

    pub fn start() -> Self {
        Self::stopped(&[]).started()
    }

    pub fn with_secret(mut self) -> Self {
        let path = self.scratch.path().join("secret");
        fs::write(&path, format!("{:032x}", fastrand::u128(..))).unwrap();
        self.flags.push(format!("--peer-secret-file={}", path.display()));
        self
    }

    pub fn started(mut self) -> Self {
        (0..3).for_each(|node| self.start_node(node));
        self.until_whole();
        self
    }

    pub fn data_path(&self, node: usize) -> PathBuf {
        self.scratch.path().join(format!("data{node}"))
    }

    fn log_path(&self, node: usize) -> PathBuf {
        self.scratch.path().join(format!("log{node}"))
    }

    pub fn log(&self, node: usize) -> String {
        fs::read_to_string(self.log_path(node)).unwrap_or_default()
    }

    pub fn start_node(&mut self, node: usize) {
        let peers = self.hosts[..3].join(",");
        self.start_with(node, &["--peers", &peers]);
        wait_until("the peer port is open", || {
            std::net::TcpStream::connect((&*self.hosts[node], 4180)).is_ok() || self.has_ended(node)
        });
    }

    pub fn start_with(&mut self, node: usize, flags: &[&str]) {
        self.kill(node);
        let log = File::options().append(true).create(true).open(self.log_path(node)).unwrap();
        let mut command = weir();
        command
            .args(["serve", "--bind", &self.hosts[node], "--data-path"])
            .arg(self.data_path(node));
        command.args(flags).args(&self.flags).stdout(log.try_clone().unwrap()).stderr(log);
        self.children[node] = Some(command.spawn().unwrap());
    }

    pub fn signal(&self, node: usize, signal: Signal) {
        kill_process(Pid::from_child(self.children[node].as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self, node: usize) {
        if let Some(mut child) = self.children[node].take() {
            _ = child.kill();
            child.wait().unwrap();
        }
    }

    fn has_ended(&mut self, node: usize) -> bool {
        self.children[node].as_mut().unwrap().try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn exits_with(&mut self, node: usize, code: i32) {
        wait_until("the node has ended", || self.has_ended(node));
        assert_eq!(self.children[node].take().unwrap().wait().unwrap().code(), Some(code));
    }

    #[track_caller]
    pub fn fails_with(&mut self, node: usize, words: &str) {
        self.exits_with(node, 1);
        assert!(self.log(node).contains(words), "expected {words:?}");
    }

    pub fn stop(&mut self, node: usize) {
        self.signal(node, Signal::TERM);
        self.exits_with(node, 0);
    }

    /// `weir cluster`, through this node.
    pub fn cluster(&self, node: usize, words: &[&str]) -> Output {
        let secret = self.flags.iter().filter(|flag| flag.starts_with("--peer-secret-file"));
        let mut command = weir();
        command.arg("cluster").args(words).args(["--peer", &self.hosts[node]]).args(secret);
        command.output().unwrap()
    }

    /// Null unless the node can serve.
    pub fn status(&self, node: usize) -> Value {
        let output = self.cluster(node, &["status", "--json"]);
        let status = output.status.success().then(|| serde_json::from_slice(&output.stdout));
        status.map(Result::unwrap).unwrap_or_default()
    }

    pub fn leader_by(&self, status: &Value) -> Option<usize> {
        let leader = status["leader"].as_str()?;
        self.hosts.iter().position(|host| format!("{host}:4180") == leader)
    }

    /// Waits until every node serves, and every member is heard and alone at its address. Returns
    /// the leader.
    #[track_caller]
    pub fn until_whole(&self) -> usize {
        let running: Vec<_> = (0..4).filter(|&node| self.children[node].is_some()).collect();
        let mut leader = None;
        wait_until("the group is whole", || {
            let mut leaders = running.iter().map(|&node| {
                let status = self.status(node);
                let members = status["members"].as_array()?;
                let keeps_up = |member: &Value| {
                    member["reachable"] == true && member["lag"].as_u64() < Some(50)
                };
                self.leader_by(&status)
                    .filter(|_| members.len() == running.len() && members.iter().all(keeps_up))
            });
            leader =
                leaders.next().flatten().filter(|&first| leaders.all(|other| other == Some(first)));
            leader.is_some()
        });
        leader.unwrap()
    }

    pub fn id(&self, node: usize) -> Value {
        let status = self.status(node);
        let address = format!("{}:4180", self.hosts[node]);
        let mut members = status["members"].as_array().unwrap().iter();
        members.find(|member| member["address"] == *address).unwrap()["id"].clone()
    }

    pub fn at(&self, node: usize, port: u16) -> String {
        format!("{}:{port}", self.hosts[node])
    }

    pub fn connect(&self, node: usize) -> Conn {
        Conn::open(&self.at(node, 4150))
    }

    pub fn get(&self, node: usize, port: u16, path: &str) -> Reply {
        http(&self.at(node, port), "GET", path, b"")
    }

    pub fn post(&self, node: usize, path: &str, body: &str) -> Reply {
        http(&self.at(node, 4151), "POST", path, body.as_bytes())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for node in 0..4 {
            self.kill(node);
            if std::thread::panicking() {
                eprintln!("--- node {node}, at {} ---\n{}", self.hosts[node], self.log(node));
            }
        }
    }
}
