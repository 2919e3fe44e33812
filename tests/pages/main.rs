//! What stands behind the admin pages: their files, the charts' figures, and nsqadmin's role.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod files;
mod nsqadmin;
mod relay;
mod watch;

use serde_json::Value;
use support::{Reply, Running, http, own_host, start, wait_until};

/// `nsqadmin` or `weir admin`, listening.
struct Admin {
    address: String,
    running: Running,
}

impl Admin {
    fn start(command: &str) -> Self {
        let running = start(&format!("{command} --http-address {}:0", own_host()));
        let mut address = None;
        wait_until("it is listening", || {
            let log = running.read("stderr");
            let line = log.split_inclusive('\n').find(|line| line.contains("HTTP: listening"));
            address =
                line.and_then(|line| Some(line.strip_suffix('\n')?.rsplit(' ').next()?.into()));
            address.is_some()
        });
        Self { address: address.unwrap(), running }
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Reply {
        http(&self.address, method, path, body.as_bytes())
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        get(&self.address, path)
    }
}

#[track_caller]
fn get(address: &str, path: &str) -> Value {
    let reply = http(address, "GET", path, b"");
    assert_eq!(reply.status, 200, "{path}: {}", reply.body);
    reply.json()
}

/// A request with one more header.
fn with_header(address: &str, request: &str, header: &str, body: &str) -> Reply {
    let head = format!("Host: {address}\r\n{header}\r\nContent-Length: {}", body.len());
    let request = format!("{request} HTTP/1.1\r\n{head}\r\nConnection: close\r\n\r\n{body}");
    Reply::to(address, request.as_bytes())
}

/// One field of each item in a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
