use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Running, Weir, http_as, own_host, start, wait_until};
use crate::{names, spoil};

fn backup(address: &str, target: &Path, flags: &str) -> Running {
    start(format!("weir backup {} --address {address} {flags}", target.display()).trim())
}

/// A node that is stopped, and whose data path is not there yet.
fn without_data() -> Weir {
    let weir = Weir::stopped("weir", &[]);
    fs::remove_dir(weir.data_path()).unwrap();
    weir
}

#[test]
fn a_busy_node_is_copied_as_of_one_moment_and_restored() {
    let (weir, restored) = (Weir::start(), without_data());
    let body = |number: usize| format!("{number:010000}");
    weir.must("/topic/create?topic=orders");
    weir.must("/channel/create?topic=orders&channel=billing");
    // Several pieces' worth.
    let backlog: Vec<_> = (0..1000).map(body).collect();
    backlog.chunks(100).for_each(|bodies| _ = weir.connect().send_mpub("orders", bodies).ok());
    let (confirmed, is_done) = (AtomicUsize::new(1000), AtomicBool::new(false));
    let (before, mut taking) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) && confirmed.load(SeqCst) < 2400 {
                weir.publish("orders", body(confirmed.load(SeqCst)));
                confirmed.fetch_add(1, SeqCst);
            }
        });
        wait_until("it is busy", || confirmed.load(SeqCst) > 1005);
        let before = confirmed.load(SeqCst);
        let mut taking = backup(&weir.admin, &restored.data_path(), "--json");
        taking.succeeds();
        is_done.store(true, SeqCst);
        (before, taking)
    });
    let said: serde_json::Value = serde_json::from_str(&taking.succeeds()).unwrap();
    let count = said["messages"].as_u64().unwrap() as usize;
    assert!(count >= before);
    assert_eq!(names(restored.scratch.path()), ["data"]);

    let restored = restored.started();
    assert_eq!(restored.owed("orders", "billing"), Some(count as u64));
    let all = restored.subscribe("orders", "billing", 2500).consume(count);
    assert!(all.into_iter().eq((0..count).map(body)));
    backup(&weir.admin, &restored.data_path(), "").fails_with("exists");
}

#[test]
fn it_takes_the_admin_right_on_everything_and_keeps_the_users() {
    let (weir, mut restored) = (Weir::guarded(&[]), without_data());
    let put = |name: &str, right: &str| {
        let user =
            json!({ "password": "long enough", "grants": [{ "right": right, "pattern": "*" }] });
        let path = format!("/api/v1/user?name={name}");
        let reply = http_as(&weir.secret, &weir.admin, "PUT", &path, user.to_string().as_bytes());
        assert_eq!(reply.status, 200, "{reply:?}");
    };
    put("ann", "admin");
    put("bob", "read");
    for (method, query) in [("POST", ""), ("GET", "?id=1&file=0"), ("DELETE", "?id=1")] {
        let ask =
            |secret| http_as(secret, &weir.admin, method, &format!("/api/v1/backup{query}"), b"");
        assert_eq!((ask("").status, ask("bob:long enough").status), (401, 403));
    }
    backup(&weir.admin, &restored.data_path(), "").fails_with("WEIR_AUTH_SECRET");
    assert!(names(restored.scratch.path()).is_empty());
    backup(&weir.admin, &restored.data_path(), &format!("--auth-secret {}", weir.secret))
        .succeeds();
    restored.restart();
    let ask = |secret| http_as(secret, &restored.admin, "GET", "/api/v1/users", b"").status;
    assert_eq!((ask(""), ask("ann:long enough")), (401, 200));
}

#[test]
fn damage_on_the_node_fails_the_backup_and_leaves_nothing() {
    let (weir, target) = (Weir::start(), without_data());
    weir.publish("orders", "green tea");
    weir.api("POST backup", "");
    spoil(&weir.data_path(), "segment", "green tea");
    backup(&weir.admin, &target.data_path(), "")
        .fails_with(r#"topic "orders": 1 message, at offset 0"#);
    assert!(names(target.scratch.path()).is_empty());
}

/// Answers a backup's first request with this list of files, and no other.
fn stalling_node(files: serde_json::Value) -> String {
    let listener = TcpListener::bind((own_host(), 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (mut stream, body) =
            (listener.accept().unwrap().0, json!({ "id": 1, "files": files }).to_string());
        let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
        lines.find(String::is_empty);
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        lines.for_each(drop);
    });
    address
}

#[test]
fn one_that_is_cut_off_leaves_nothing_that_a_node_would_start_on() {
    for signal in [Signal::INT, Signal::KILL] {
        let mut target = without_data();
        let node = stalling_node(json!([{ "name": "weir.segment.000001", "size": 100 }]));
        let mut taking = backup(&node, &target.data_path(), "--timeout 1m");
        let partial = target.scratch.path().join(format!("data.partial-{}", taking.pid()));
        wait_until("it is copying", || partial.join("weir.segment.000001").exists());
        taking.signal(signal);
        if signal == Signal::INT {
            taking.fails_with("interrupted");
            assert!(names(target.scratch.path()).is_empty());
        } else {
            drop(taking);
            fs::rename(partial, target.data_path()).unwrap();
            assert!(target.try_restart().is_err() && target.log().contains("is damaged"));
        }
    }
}

#[test]
fn a_node_cannot_name_a_file_outside_the_directory() {
    let (target, node) =
        (without_data(), stalling_node(json!([{ "name": "../weir.x", "size": 0 }])));
    backup(&node, &target.data_path(), "--timeout 100ms").fails_with("list of files is not valid");
    assert!(names(target.scratch.path()).is_empty());
}
