//! Handshakes, heartbeats, users, vhosts, TLS, and which listeners are open.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use crate::client::Closed::*;
use crate::client::*;
use crate::support::{self, Certs};

const LIBRABBITMQ: Hello = Hello { product: "rabbitmq-c", capable: false, ..HELLO };

#[test]
fn handshakes_that_work() {
    let (weir, body) = (Weir::start(), "x".repeat(200_000));
    let amqplain = "\x05LOGINS\0\0\0\x05guest\x08PASSWORDS\0\0\0\x05guest";
    for hello in [
        Hello { protocol: b"AMQP\x01\x01\0\x09", ..HELLO },
        Hello { response: "guest\0guest\0guest", ..HELLO },
        Hello { mechanism: "AMQPLAIN", response: amqplain, ..HELLO },
        Hello { mechanism: "ANONYMOUS", response: "", ..HELLO },
        Hello { frame_max: 4096, ..HELLO },
        Hello { frame_max: 0, channel_max: 0, ..HELLO },
    ] {
        assert!(hello.to(&weir).unwrap().fill("q", &[&body]).drain("q") == [&*body]);
    }
}

#[test]
fn handshakes_that_do_not() {
    let weir = Weir::start();
    for (hello, outcome) in [
        (Hello { response: "\0guest\0wrong", ..HELLO }, Connection(403)),
        (Hello { response: "", ..HELLO }, Connection(403)),
        (Hello { response: "\0guest\0wrong", capable: false, ..HELLO }, Socket),
        (Hello { mechanism: "MAGIC", ..HELLO }, Connection(503)),
        (Hello { frame_max: 4095, ..HELLO }, Connection(530)),
        (Hello { frame_max: FRAME_MAX + 1, ..HELLO }, Connection(530)),
        (Hello { channel_max: 2048, ..HELLO }, Connection(530)),
        (Hello { vhost: "other", ..HELLO }, Connection(530)),
        (Hello { vhost: "", ..HELLO }, Connection(530)),
        (
            Hello { protocol: b"AMQP\0\0\x09\x01\x01\0\x01\0\0\0\x04\0\x14\0\x0a\xce", ..HELLO },
            Connection(503),
        ),
    ] {
        assert_eq!(hello.to(&weir).err(), Some(outcome));
    }
    for other in [&b"AMQP\x01\x01\x08\0"[..], b"AMQP\0\x01\0\0", b"GET / HTTP/1.1\r\n\r\n"] {
        let (mut stream, mut reply) = (dial(&weir.amqp), Vec::new());
        stream.write_all(other).unwrap();
        stream.read_to_end(&mut reply).unwrap();
        assert_eq!(reply, amqp::PROTOCOL_HEADER);
    }
}

#[test]
fn heartbeats_are_sent_and_a_silent_client_loses_what_it_holds() {
    let (weir, hello) = (Weir::start(), Hello { heartbeat: 1, ..HELLO });
    let (mut silent, mut lively) = (hello.to(&weir).unwrap(), hello.to(&weir).unwrap());
    silent.fill("q", &["a"]).declare("own", EXCLUSIVE, &[]).unwrap();
    let last_word = Instant::now();
    silent.get("q");
    while let Some((kind, ..)) = silent.frame() {
        assert_eq!((kind, lively.frame().unwrap().0), (amqp::HEARTBEAT, amqp::HEARTBEAT));
        lively.raw(amqp::HEARTBEAT_FRAME);
    }
    assert!(last_word.elapsed() >= Duration::from_secs(2));
    assert!(lively.get("q").redelivered);
    assert_eq!(lively.declare("own", PASSIVE, &[]), Err(Channel(404)));
}

#[test]
fn users_replace_guest_and_their_passwords_stay_private() {
    let weir = Weir::guarded(&["--amqp-user=ann:se:same", "--amqp-user=bob:other"]);
    for response in ["\0guest\0guest", "\0ann\0other", "\0ann\0se", "\0ann\0"] {
        assert_eq!(Hello { response, ..HELLO }.to(&weir).err(), Some(Connection(403)));
    }
    assert_eq!(Hello { mechanism: "ANONYMOUS", ..HELLO }.to(&weir).err(), Some(Connection(403)));
    let mut ann = Hello { response: "\0ann\0se:same", ..HELLO }.to(&weir).unwrap();
    let signed =
        |user: &str| ann.message("", "q", &property(Property::UserId, user.as_bytes()), "");
    let (own, forged) = (signed("ann"), signed("bob"));
    ann.raw(own).assert_quiet();
    assert_eq!(ann.raw(forged).closed(), Channel(406));
    assert!(!(weir.log() + &weir.get("/config/amqp_user").body).contains("se:same"));
}

#[test]
fn vhosts_share_nothing() {
    let mut weir = Weir::with(&["--amqp-vhost=other"]);
    let hello = Hello { vhost: "other", ..HELLO };
    let (mut root, mut other) = (connect(&weir), hello.to(&weir).unwrap());
    root.fill("q", &["root"]).exchange("x", "fanout");
    assert_eq!(other.counts("q"), None);
    other.fill("q", &["other"]).exchange("x", "topic");
    other.bind(QUEUE_BIND, "q", "amq.fanout", "");
    root.raw(root.message("amq.fanout", "", NO_PROPERTIES, "stray")).assert_quiet();
    weir.publish("q", "nsq");
    weir.restart();
    assert_eq!(connect(&weir).drain("q"), ["root", "nsq"]);
    assert_eq!(hello.to(&weir).unwrap().drain("q"), ["other"]);
}

#[test]
fn bad_flags_are_refused_by_name() {
    for flag in [
        "--amqp-user=ann",
        "--amqp-vhost=",
        "--amqp-vhost=events-store",
        "--amqp-heartbeat=1500ms",
        "--amqp-max-message-size=1GiB",
    ] {
        let mut weir = Weir::stopped("weir", &[flag]);
        assert_eq!(weir.try_restart().unwrap_err().code(), Some(2));
        assert!(weir.log().contains(flag.split('=').next().unwrap()));
    }
}

#[test]
fn amqps_can_require_a_certificate() {
    let (certs, body) = (Certs::generate(), "x".repeat(1 << 20));
    let weir = certs.serve(&["--tls-client-auth-policy=require-verify"]);
    let secure = |own| {
        let config = certs.client(own, &rustls::version::TLS13);
        let tls = rustls::ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        HELLO.over(rustls::StreamOwned::new(tls, dial(&weir.amqps)))
    };
    assert!(secure(Some(&certs)).unwrap().fill("q", &[&body]).drain("q") == [&*body]);
    assert_eq!(secure(None).err(), Some(Socket));
}

#[test]
fn requiring_tls_closes_the_default_listeners_that_have_none() {
    let certs = Certs::generate();
    let all = &[4150, 4151, 4152, 4160, 4161, 4171, 5671, 5672, 50000];
    let cases: [(&[&str], &[u16]); 3] = [
        (&[], all),
        (&["--amqp-user=a:b"], all),
        (&["--tls-required"], &[4150, 4151, 4152, 4171, 5671, 50000]),
    ];
    let (cert, key) = (certs.path("server.pem"), certs.path("server.key"));
    for (flags, expected) in cases {
        let flags = [&["--tls-cert", &cert, "--tls-key", &key], flags].concat();
        assert_eq!(support::open_by_default(&flags, cases[0].1), expected, "{flags:?}");
    }
}

#[test]
fn only_librabbitmq_is_nudged_after_a_burst() {
    let weir = Weir::start();
    let (mut other, mut reader) = (connect(&weir), LIBRABBITMQ.to(&weir).unwrap());
    other.fill("other", &["a"]).consume("other").delivery();
    reader.fill("q", &["a"; 20]).consume("q");
    (0..20).for_each(|_| _ = reader.delivery());
    // The first could be read along with the burst, so more follow.
    (0..3).for_each(|_| assert_eq!(reader.frame().unwrap().0, amqp::HEARTBEAT));
    assert_eq!(other.send(CHANNEL_FLOW, &[&1u8]).frame().unwrap().0, amqp::METHOD);
}

#[test]
fn each_kind_of_client_learns_of_a_deletion_in_its_own_way() {
    let weir = Weir::start();
    let hellos = [HELLO, Hello { capable: false, ..HELLO }, LIBRABBITMQ, LIBRABBITMQ];
    let [mut told, mut untold, mut cut_off, mut deleter] = hellos.map(|hello| {
        let mut client = hello.to(&weir).unwrap();
        client.fill("q", &[]).consume("q");
        client
    });
    deleter.call(QUEUE_DELETE, &[&0u16, &"q", &0u8]);
    told.expect(BASIC_CANCEL);
    assert_eq!(cut_off.closed(), Connection(320));
    [&mut told, &mut untold, &mut deleter].into_iter().for_each(Client::assert_quiet);
}

/// OpenSIPS closes a channel that is already closed, and then answers on the wrong one.
#[test]
fn a_confused_close_after_a_missing_queue_ends_the_connection() {
    let weir = Weir::start();
    let mut client = LIBRABBITMQ.to(&weir).unwrap();
    client.send(BASIC_CONSUME, &[&0u16, &"missing", &"", &0u8, &NO_TABLE]);
    assert_eq!(client.closed(), Channel(404));
    let close = client.send(CHANNEL_CLOSE, &[&200u16, &"", &0u32]).expect(CONNECTION_CLOSE);
    assert_eq!(Reader(&close).u16(), Ok(504));
    client.send(CONNECTION_CLOSE_OK, &[]).raw(method(0, CONNECTION_CLOSE, &[&200u16, &"", &0u32]));
    assert!(matches!(client.answer(CONNECTION_CLOSE_OK), Ok(_) | Err(Socket)));
}
