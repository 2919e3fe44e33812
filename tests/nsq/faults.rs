//! Damaged files, a full disk, and clients that misbehave.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;

use memchr::memmem;
use serde_json::json;

use crate::support::{Weir, sized, wait_until};
use crate::{assert_has, int, numbered, sorted, wire};

/// The contents of the files whose names have `kind` in them.
fn files(weir: &Weir, kind: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(weir.data_path()).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let read = |name: String| (name.clone(), fs::read(weir.data_path().join(name)).unwrap());
    names.filter(|name| name.contains(kind)).map(read).collect()
}

/// Replaces `from` with `to`, in place, and returns the name of the file that held it.
fn overwrite(weir: &Weir, kind: &str, from: &str, to: &str) -> String {
    let find = |(name, bytes): (_, Vec<u8>)| Some((name, memmem::find(&bytes, from.as_bytes())?));
    let (name, at): (String, _) = files(weir, kind).into_iter().find_map(find).unwrap();
    let file = fs::File::options().write(true).open(weir.data_path().join(&name)).unwrap();
    file.write_all_at(to.as_bytes(), at as u64).unwrap();
    name
}

#[track_caller]
fn assert_refuses_to_start(weir: &mut Weir, damaged: &str) {
    weir.kill();
    let before = files(weir, "");
    assert_eq!(weir.try_restart().unwrap_err().code(), Some(1));
    assert!(weir.log().contains(&format!("{damaged} is damaged at offset")));
    assert!(files(weir, "") == before, "start-up changed the files");
}

#[test]
fn damage_in_the_synced_journal_stops_start_up_and_changes_nothing() {
    for (body, clean_stop) in [("the first", false), ("the first", true), ("the final", true)] {
        let mut weir = Weir::start();
        ["the first", "another", "the final"].iter().for_each(|body| weir.publish("t", body));
        if clean_stop {
            weir.terminate();
        }
        weir.kill();
        let damaged = overwrite(&weir, "journal", body, "scribbles");
        assert_refuses_to_start(&mut weir, &damaged);

        overwrite(&weir, "journal", "scribbles", body);
        weir.restart();
        assert_has(&weir.topic_stats("t"), json!({"depth": 3}));
    }
}

#[test]
fn damage_in_a_backlog_on_disk_is_reported_and_never_delivered() {
    let mut weir = Weir::start();
    weir.publish("t", "the first");
    wait_until("a checkpoint has stored it", || {
        weir.publish("t", vec![b'x'; 1 << 20]);
        weir.topic_stats("t")["backend_depth"] != 0
    });
    let damaged = overwrite(&weir, "segment", "the first", "scribbles");

    assert_eq!(weir.subscribe("t", "c", 1).message().body.len(), 1 << 20);
    let ping = weir.get("/ping");
    assert!(ping.status == 500 && ping.body.contains(&damaged), "{ping:?}");
    assert_refuses_to_start(&mut weir, &damaged);
}

#[test]
fn low_disk_refuses_publishes_while_consumers_drain() {
    let mut weir = Weir::start();
    weir.connect().send_mpub("t", &numbered(10)).ok();
    weir.flags.push("--min-free-disk=1000PB".into());
    weir.restart();

    for (input, code) in [
        (wire!("PUB t\n", sized("x")), "E_PUB_FAILED"),
        (wire!("DPUB t 1\n", sized("x")), "E_DPUB_FAILED"),
        (wire!("MPUB t\n", int(9), int(1), sized("x")), "E_MPUB_FAILED"),
    ] {
        assert_eq!(weir.connect().send(input).fatal(), code);
    }
    for path in ["/pub?topic=t", "/mpub?topic=t"] {
        assert_eq!(weir.post(path, "x").error(), "503 LOW_DISK_SPACE");
    }
    let ping = weir.get("/ping");
    assert!(ping.status == 500 && ping.body.starts_with("NOK - low disk space"), "{ping:?}");
    weir.publish("t#ephemeral", "needs no disk");

    let mut conn = weir.subscribe("t", "c", 3);
    assert_eq!(conn.consume(10), numbered(10));
    conn.assert_quiet();
    assert!(weir.terminate().success());
    weir.flags.clear();
    weir.restart();
    weir.publish("t", "again");
    assert_eq!(weir.subscribe("t", "c", 1).consume(1), ["again"]);
}

#[test]
fn a_consumer_that_never_reads_holds_up_nobody() {
    let mut weir = Weir::start();
    let _deaf = weir.subscribe("t", "c", 2500);
    let mut other_channel = weir.subscribe("t", "other", 10);
    // Far more than the socket's buffers can take.
    (0..60).for_each(|_| weir.publish("t", vec![b'x'; 500_000]));
    other_channel.consume(60);
    weir.subscribe("t", "c", 10).consume(30);
    assert!(weir.terminate().success());
}

#[test]
fn a_consumer_that_talks_but_never_reads_is_dropped_and_loses_its_messages() {
    let weir = Weir::start();
    let padded = |number: String| number + &"x".repeat(500_000);
    numbered(40).into_iter().for_each(|number| weir.publish("t", padded(number)));
    let beat = r#"{"heartbeat_interval":1000}"#;
    let mut deaf = weir.connect().identify(beat).subscribe("t", "c", 2500);
    wait_until("it is dropped", || {
        deaf.send("NOP\n");
        weir.channel_stats("t", "c")["client_count"] == 0
    });
    let bodies = weir.subscribe("t", "c", 10).consume(40);
    assert_eq!(sorted(bodies.iter().map(|body| &body[..6]).collect()), numbered(40));
}

#[test]
fn a_client_that_never_reads_its_replies_is_slowed_not_buffered() {
    let weir = Weir::start();
    let mut socket = weir.subscribe("t", "c", 0).0.into_inner();
    socket.set_write_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
    let commands = "FIN 0123456789abcdef\n".repeat(50_000);
    let taken = (0..100).take_while(|_| socket.write_all(commands.as_bytes()).is_ok()).count();
    assert!(taken < 50, "it took {taken} MB of commands");
    weir.publish("t", "others are served");
}

#[cfg(target_os = "linux")]
fn peak_mib(weir: &Weir, key: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", weir.pid())).unwrap();
    let mut words = status.split_whitespace().skip_while(|&word| word != key);
    words.nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
#[cfg(target_os = "linux")]
fn a_publisher_that_waits_for_no_confirm_is_slowed_not_buffered() {
    let weir = Weir::start();
    let (mut conn, publish) = (weir.connect(), wire!("PUB t\n", sized(vec![b'x'; 1 << 20])));
    (0..400).for_each(|_| _ = conn.send(&publish));
    (0..400).for_each(|_| _ = conn.ok());
    let peak = peak_mib(&weir, "VmHWM:");
    assert!(peak < 200, "it held {peak} MiB of the 400");
}

#[test]
#[cfg(target_os = "linux")]
fn a_length_prefix_allocates_nothing() {
    const HUGE: i32 = 2_000_000_000;
    let weir = Weir::with(&["--max-msg-size=2000000000", "--max-body-size=2000000000"]);
    // Address space, since memory that is never touched is not resident.
    let mapped_gib = || peak_mib(&weir, "VmPeak:") >> 10;
    let before = mapped_gib();
    let claims = [
        wire!("PUB t\n", int(HUGE), "x"),
        wire!("IDENTIFY\n", int(HUGE), "x"),
        wire!("MPUB t\n", int(HUGE), int(1), int(HUGE), "x"),
        wire!("MPUB t\n", int(HUGE), int(HUGE / 6), sized("x")),
    ];
    let head =
        format!("POST /pub?topic=t HTTP/1.1\r\nHost: localhost\r\nContent-Length: {HUGE}\r\n\r\nx");
    for claim in claims.iter().cycle().take(16) {
        let mut conn = weir.connect();
        conn.send(claim).0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert!(conn.fatal().starts_with("E_BAD_"));
    }
    let mut conn = crate::support::Conn::without_magic(&weir.http);
    conn.send(head).0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert!(std::io::read_to_string(conn.0).unwrap().starts_with("HTTP/1.1 400"));
    assert!(mapped_gib() <= before + 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_body_that_trickles_in_costs_only_its_size() {
    const PIECES: usize = 4000;
    let weir = Weir::with(&["--threads=1"]);
    weir.publish("warm", "x");
    let (mut other, before) = (weir.connect(), peak_mib(&weir, "VmHWM:"));
    for (framing, piece, end) in [
        ("Transfer-Encoding: chunked".into(), "2\r\nx\n\r\n", "0\r\n\r\n"),
        (format!("Content-Length: {}", 2 * PIECES), "x\n", ""),
    ] {
        let mut conn = crate::support::Conn::without_magic(&weir.http);
        conn.0.get_ref().set_nodelay(true).unwrap();
        conn.send(format!("POST /mpub?topic=t HTTP/1.1\r\nConnection: close\r\n{framing}\r\n\r\n"));
        for _ in 0..PIECES {
            conn.send(piece);
            // The round trip gives the node time to read each piece by itself.
            other.send_with("IDENTIFY", "{}").ok();
        }
        conn.send(end);
        assert!(std::io::read_to_string(conn.0).unwrap().starts_with("HTTP/1.1 200"));
    }
    assert_eq!(weir.topic_stats("t")["depth"], 2 * PIECES);
    let grown = peak_mib(&weir, "VmHWM:") - before;
    assert!(grown < 12, "it grew by {grown} MiB");
}
