//! The lookupd's TCP protocol, and what it does to the registry.

use serde_json::json;

use crate::producer::{Producer, identity};
use crate::support::{Conn, Weir, own_host, sized, start, wait_until};
use crate::{channels, list, listed, topics};

#[test]
fn identify_is_answered_with_where_the_lookupd_is() {
    for name in ["weir lookup", "nsqlookupd"] {
        let mut lookupd = Weir::stopped(name, &["--broadcast-address", "lookupd.test"]).started();
        let mut producer = Producer::open(&lookupd.tcp);
        producer.must("PING");
        let greeting = producer.identify(&identity(10));
        assert_eq!(greeting["broadcast_address"], "lookupd.test");
        assert_eq!(greeting["version"], "1.3.0");
        assert!(greeting["hostname"].is_string());
        assert!(lookupd.tcp.ends_with(&format!(":{}", greeting["tcp_port"])));
        assert!(lookupd.http.ends_with(&format!(":{}", greeting["http_port"])));
        assert!(lookupd.terminate().success());
    }
}

#[test]
fn a_node_is_listed_for_what_it_has_registered() {
    let lookupd = Weir::lookupd(&[]);
    let at = &lookupd.http;
    let mut ann = Producer::with(&lookupd.tcp, 10, &["t a", "t b", "u"]);
    let _bob = Producer::with(&lookupd.tcp, 20, &["t", "t"]);
    assert_eq!(listed(at, "t"), ["127.0.0.1:10", "127.0.0.1:20"]);
    assert_eq!(listed(at, "u"), ["127.0.0.1:10"]);

    ann.must("UNREGISTER t a");
    ann.must("UNREGISTER never");
    assert_eq!(listed(at, "t").len(), 2);
    ann.must("UNREGISTER t");
    assert_eq!(listed(at, "t"), ["127.0.0.1:20"]);
    drop(ann);
    wait_until("a closed connection is withdrawn", || listed(at, "u").is_empty());

    assert_eq!(lookupd.get("/lookup?topic=u").json()["producers"], json!([]));
    assert_eq!(topics(at), ["t", "u"]);
    assert_eq!(channels(at, "t"), ["a", "b"]);
}

#[test]
fn an_ephemeral_name_goes_with_its_last_node() {
    let lookupd = Weir::lookupd(&[]);
    let (at, names) = (&lookupd.http, ["t c#ephemeral", "t d#ephemeral", "u#ephemeral"]);
    let [mut ann, mut bob] = [10, 20].map(|port| Producer::with(&lookupd.tcp, port, &names));
    names.iter().for_each(|name| ann.must(&format!("UNREGISTER {name}")));
    assert_eq!((topics(at).len(), channels(at, "t").len()), (2, 2));
    bob.must("UNREGISTER t c#ephemeral");
    assert_eq!(channels(at, "t"), ["d#ephemeral"]);
    drop(bob);
    wait_until("they are gone", || topics(at) == ["t"] && channels(at, "t").is_empty());
}

#[test]
fn a_silent_node_is_hidden_until_it_pings() {
    let lookupd = Weir::lookupd(&["--inactive-producer-timeout", "300ms"]);
    let mut producer = Producer::with(&lookupd.tcp, 10, &[]);
    wait_until("it is hidden, since only a ping counts", || {
        producer.must("REGISTER t");
        listed(&lookupd.http, "t").is_empty()
    });
    assert!(list(&lookupd.http, "/nodes", "producers").is_empty());
    wait_until("it is back", || {
        producer.must("PING");
        listed(&lookupd.http, "t") == ["127.0.0.1:10"]
    });
}

#[test]
fn pipelined_commands_are_all_answered() {
    let lookupd = Weir::lookupd(&[]);
    let mut producer = Producer::with(&lookupd.tcp, 10, &[]);
    producer.0.send((0..3000).map(|n| format!("REGISTER t{n} c\r\n")).collect::<String>());
    (0..3000).for_each(|_| assert_eq!(producer.reply(), "OK"));
    assert_eq!(topics(&lookupd.http).len(), 3000);
}

#[test]
fn a_bad_start_is_refused() {
    let lookupd = Weir::lookupd(&[]);
    assert_eq!(Producer(Conn::without_magic(&lookupd.tcp)).refused("  V2"), "E_BAD_PROTOCOL");
    for line in ["REGISTER t\n", "UNREGISTER t\n", "SUB t c\n", "\n"] {
        assert_eq!(Producer::open(&lookupd.tcp).refused(line), "E_INVALID", "{line}");
    }
    let mut bodies = vec![sized(""), sized("{"), sized(r#"{"tcp_port":"1"}"#), vec![0xff; 4]];
    for key in ["broadcast_address", "tcp_port", "http_port", "version"] {
        let mut identity = identity(10);
        identity.as_object_mut().unwrap().remove(key);
        bodies.push(sized(identity.to_string()));
    }
    for body in bodies {
        let code = Producer::open(&lookupd.tcp).refused([b"IDENTIFY\n", &body[..]].concat());
        assert_eq!(code, "E_BAD_BODY", "{}", body.escape_ascii());
    }
    assert!(list(&lookupd.http, "/nodes", "producers").is_empty());
}

#[test]
fn a_bad_command_withdraws_the_node() {
    let lookupd = Weir::lookupd(&[]);
    for (line, code) in [
        ("IDENTIFY", "E_INVALID"),
        ("REGISTER", "E_INVALID"),
        ("register t", "E_INVALID"),
        (&"x".repeat(20_000), "E_INVALID"),
        ("REGISTER a\"b", "E_BAD_TOPIC"),
        ("UNREGISTER *", "E_BAD_TOPIC"),
        (&format!("REGISTER {}", "x".repeat(65)), "E_BAD_TOPIC"),
        ("REGISTER u a/b", "E_BAD_CHANNEL"),
        ("UNREGISTER t é", "E_BAD_CHANNEL"),
    ] {
        assert_eq!(Producer::with(&lookupd.tcp, 10, &["t"]).refused(format!("{line}\n")), code);
        assert!(listed(&lookupd.http, "t").is_empty());
    }
    assert_eq!(topics(&lookupd.http), ["t"]);
}

#[test]
fn nsqlookupd_reads_its_config_file() {
    let mut lookupd = Weir::stopped("nsqlookupd", &[]);
    let path = lookupd.scratch.path().join("nsqlookupd.cfg");
    std::fs::write(&path, "broadcast_address = \"lookupd.test\"\ntombstone_lifetime = \"1s\"\n")
        .unwrap();
    lookupd.flags = vec![format!("-config={}", path.display())];
    lookupd.restart();
    let greeting = Producer::open(&lookupd.tcp).identify(&identity(10));
    assert_eq!(greeting["broadcast_address"], "lookupd.test");
    start(&format!("nsqlookupd -tcp-address {}", lookupd.tcp)).fails_with("--tcp-address");
}

#[test]
fn nsqs_daemons_warn_when_their_default_ports_are_on_loopback() {
    const WARNING: &str = "other hosts cannot connect";
    for (name, port) in [("nsqd", 4151), ("nsqlookupd", 4161)] {
        let host = own_host();
        let mut daemon = start(&format!("{name} -bind {host}"));
        wait_until("it listens", || daemon.read("stderr").contains(&format!("{host}:{port}")));
        daemon.stops();
        assert_eq!(daemon.read("stderr").matches(WARNING).count(), 1);
        assert!(!Weir::stopped(name, &[]).started().log().contains(WARNING));
    }
}
