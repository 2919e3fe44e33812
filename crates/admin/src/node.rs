//! What the admin port is given of the rest of the node.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::{Method, StatusCode};
use weirmq_access::{Gate, Metrics, Pass};
use weirmq_engine::{
    Broker, ChannelRules, Engine, Now, Retention, SubjectStats, TopicId, TopicMaker,
};
use weirmq_wire::amqp::Table;

pub struct Node {
    pub broker: Broker,
    pub topics: TopicMaker,
    pub gate: Arc<Gate>,
    pub metrics: Arc<Metrics>,
    pub front_ends: Box<dyn FrontEnds>,
    pub nsq: Arc<dyn NsqNode>,
    pub group: Option<GroupStatus>,
}

/// Gives the status of the replica group that the node leads.
pub type GroupStatus = Box<dyn Fn() -> Option<serde_json::Value> + Send + Sync>;

/// The node as NSQ's programs see it, for nsqadmin's API.
pub trait NsqNode: Send + Sync {
    /// Answers a request of nsqd's HTTP API that has no body.
    fn answer<'a>(&'a self, pass: &'a Pass, method: Method, target: &'a str) -> NsqReply<'a>;

    /// This node, and then any others that have registered with its lookupd.
    fn nodes(&self) -> Vec<Listed>;
}

pub type NsqReply<'a> = BoxFuture<'a, Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>>>;

/// A node as a lookupd lists it.
pub struct Listed {
    /// Of its HTTP port.
    pub address: String,
    pub hostname: String,
    pub tcp_port: i32,
    pub version: String,
}

/// What only a protocol knows.
pub trait FrontEnds: Send + Sync {
    fn subjects(&self) -> Vec<SubjectStats>;

    /// Whether a store may have this name.
    fn check_store(&self, name: &str) -> Result<(), String>;

    /// Gives the store of this name, created if need be.
    fn store(&self, name: &str, engine: &mut Engine, now: Now) -> TopicId;

    /// What declaring a queue like this comes to, or what is wrong with it. The flags are durable
    /// and auto-delete.
    fn declare(&self, flags: [bool; 2], arguments: Table<'_>) -> Result<Declared, String>;

    /// The inverse, for what the engine has stored: the flags, and its arguments.
    fn declaration(&self, stored: &[u8]) -> Option<([bool; 2], Vec<u8>)>;
}

pub struct Declared {
    pub stored: Vec<u8>,
    pub rules: ChannelRules,
    /// Only a stream has one.
    pub retention: Option<Retention>,
}
