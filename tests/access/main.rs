//! Who may do what, on every port; and what a node tells of itself.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports, reason = "these tests use a part of it")]
#[path = "../amqp/client.rs"]
mod amqp;
#[allow(dead_code)]
#[path = "../kubemq/grpc.rs"]
mod grpc;
#[allow(dead_code, unused_imports)]
#[path = "../kubemq/client.rs"]
mod kubemq;
#[path = "../support/mod.rs"]
mod support;

mod authorities;
mod browsers;
mod certificates;
mod discovery;
mod doors;
mod logs;
mod metrics;
mod names;
mod users;

use serde_json::{Value, json};
use support::{Conn, Reply, Weir, http_as};

/// A request to the admin API, as the broker's administrator.
fn api(weir: &Weir, method: &str, path: &str, body: Value) -> Reply {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    http_as(&weir.secret, &weir.admin, method, &format!("/api/v1{path}"), body.as_bytes())
}

/// From words such as `read:orders.*`.
fn grants(rights: &str) -> Value {
    let pairs = rights.split_whitespace().filter_map(|word| word.split_once(':'));
    pairs.map(|(right, pattern)| json!({"right": right, "pattern": pattern})).collect()
}

/// Stores a user, and returns a token of theirs.
#[track_caller]
fn add_user(weir: &Weir, name: &str, rights: &str) -> String {
    let body = json!({"grants": grants(rights), "token": true});
    let reply = api(weir, "PUT", &format!("/user?name={name}"), body);
    reply.json()["token"].as_str().unwrap_or_else(|| panic!("{reply:?}")).into()
}

fn nsq_as(weir: &Weir, secret: &str) -> Conn {
    let mut conn = weir.connect();
    if !secret.is_empty() {
        conn.ask("AUTH", secret);
    }
    conn
}

fn kubemq_as(weir: &Weir, secret: &str) -> grpc::Client {
    let mut client = grpc::Client::new(weir);
    client.token = Some(secret.to_owned()).filter(|secret| !secret.is_empty());
    client
}

/// With no secret it is guest.
fn amqp_as(weir: &Weir, secret: &str) -> Result<amqp::Client, amqp::Closed> {
    let unnamed = if secret.is_empty() { ("guest", "guest") } else { ("any", secret) };
    let (name, password) = secret.split_once(':').unwrap_or(unnamed);
    amqp::Hello { response: format!("\0{name}\0{password}").leak(), ..amqp::HELLO }.to(weir)
}
