//! Each TCP command, and each way to get one wrong.

use std::net::Shutdown;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::support::{Conn, Frame, Weir, sized};
use crate::{assert_has, int, wire};

const LIMITS: &[&str] = &["--max-msg-size=100", "--max-body-size=1000", "--max-rdy-count=50"];
const SUB: &str = "SUB s c\n";
const ID: &str = "0123456789abcdef";

/// Each response, and each error's code, until the server closes.
fn transcript(conn: &mut Conn) -> String {
    let words = std::iter::from_fn(|| match conn.frame() {
        Frame::Response(text) | Frame::Error(text) => text.split(' ').next().map(String::from),
        Frame::Message(message) => Some(message.body),
        Frame::Closed => None,
    });
    words.collect::<Vec<_>>().join(" ")
}

fn transcript_of_all(weir: &Weir, input: &[u8]) -> String {
    let mut conn = weir.connect();
    conn.send(input).0.get_ref().shutdown(Shutdown::Write).unwrap();
    transcript(&mut conn)
}

#[test]
fn a_fatal_error_comes_without_waiting_for_more_and_queues_nothing() {
    let (weir, long) = (Weir::with(LIMITS), "n".repeat(65));
    let full = sized([b'x'; 100]);
    #[rustfmt::skip]
    let cases = [
        ("E_INVALID", vec![
            wire!("\n"), wire!("WHAT\n"), wire!("nop\n"), wire!(" NOP\n"), wire!("NOP\r\r\n"),
            wire!("PUB\n"), wire!("MPUB\n"), wire!("DPUB t\n"), wire!("SUB t\n"), wire!("AUTH x\n"),
            wire!("DPUB t x\n"), wire!("DPUB t -1\n"), wire!("DPUB t 3600001\n"),
            wire!("DPUB t 18446744073709551617\n"), wire!("RDY 1\n"), wire!("CLS\n"),
            wire!("FIN ", ID, "\n"), wire!("REQ ", ID, " 0\n"), wire!("TOUCH ", ID, "\n"),
        ]),
        ("OK E_INVALID", [
            "SUB s c", "IDENTIFY", "AUTH", "RDY 51", "RDY -1", "RDY +1", "RDY x", "FIN", "FIN 1",
            "TOUCH", "TOUCH 0123456789abcdef0", "REQ 0123456789abcdef", "REQ 0123456789abcdef -1",
            // Each has a line feed where the id of a good FIN would end.
            "FIN 0123456 89abcdef", "FIN 01234567\nNOP\nNOP\n", "FIN 0123456789abcde\r",
            "FIN 012345678\nNOP\nCL",
        ].map(|line| wire!(SUB, line, "\n")).into()),
        ("OK CLOSE_WAIT E_INVALID", vec![wire!(SUB, "CLS\nCLS\n"), wire!(SUB, "CLS\n", SUB)]),
        ("E_BAD_TOPIC", vec![
            wire!("PUB \n"), wire!("PUB  t\n"), wire!("PUB a/b\n"), wire!(b"PUB t\xff\n"),
            wire!("PUB #ephemeral\n"), wire!("PUB t#other\n"), wire!("PUB ", long, "\n"),
            wire!("PUB ", long[10..], "#ephemeral\n"), wire!("MPUB !\n"), wire!("DPUB ! 1\n"),
            wire!("SUB ! !\n"),
        ]),
        ("E_BAD_CHANNEL", vec![wire!("SUB t !\n"), wire!("SUB t \n"), wire!("SUB t ", long, "\n")]),
        ("E_BAD_MESSAGE", [0, -1, 101, i32::MAX].into_iter().flat_map(|size| [
            wire!("PUB t\n", int(size)), wire!("DPUB t 1\n", int(size)),
            wire!("MPUB t\n", int(20), int(2), sized("good"), int(size)),
        ]).collect()),
        ("E_BAD_BODY", [0, -1, 1001, i32::MAX].into_iter().flat_map(|size| [
            wire!("IDENTIFY\n", int(size)), wire!("AUTH\n", int(size)),
            wire!("MPUB t\n", int(size)), wire!("MPUB t\n", int(20), int(size)),
        ]).collect()),
        ("E_BAD_BODY", vec![wire!("MPUB t\n", int(20), int(11), full.repeat(10), int(1))]),
        ("E_AUTH_DISABLED", vec![wire!("AUTH\n", sized("secret"))]),
        ("", vec![wire!("NOP ", "x".repeat(16 << 10))]),
    ];
    for (expected, inputs) in cases {
        for input in inputs {
            assert_eq!(
                transcript(weir.connect().send(&input)),
                expected,
                "{}",
                input.escape_ascii()
            );
        }
    }
    assert_eq!(Conn::without_magic(&weir.tcp).send("  V1").fatal(), "E_BAD_PROTOCOL");
    assert_eq!(weir.topic_stats("t"), json!(null));
}

#[test]
fn what_is_tolerated_leaves_the_connection_open() {
    let (weir, body) = (Weir::with(LIMITS), sized("x"));
    for (input, expected) in [
        (wire!("NOP\nNOP\r\nNOP surplus\nNOP ", "x".repeat((16 << 10) - 5), "\n"), ""),
        (wire!("PUB t surplus\r\n", sized([b'x'; 100])), "OK"),
        (wire!("PUB .\n", body, "PUB ..\n", body, "PUB aZ0._-#ephemeral\n", body), "OK OK OK"),
        (wire!("PUB ", "n".repeat(64), "\n", body), "OK"),
        (wire!("DPUB t 0\n", body, "DPUB t 3600000\n", body), "OK OK"),
        (wire!("MPUB t\n", int(1), int(2), body, body), "OK"),
        (wire!("MPUB t\n", int(1000), int(1), body), "OK"),
        (wire!("IDENTIFY\n", sized("{}"), "IDENTIFY\n", sized("{}"), SUB), "OK OK OK"),
        (wire!(SUB, "RDY\nRDY 0\nRDY 50\n"), "OK"),
        (wire!(SUB, "FIN ", ID, "\nFIN not-hexadecimal!\r\n"), "OK E_FIN_FAILED E_FIN_FAILED"),
        (
            wire!(SUB, "FIN ffffffffffffffff\nFIN 0000000000000000\n"),
            "OK E_FIN_FAILED E_FIN_FAILED",
        ),
        (
            wire!(SUB, "REQ ", ID, " 99999999999\nTOUCH ", ID, "\n"),
            "OK E_REQ_FAILED E_TOUCH_FAILED",
        ),
        (wire!(SUB, "CLS\nRDY 51\nFIN ", ID, "\n"), "OK CLOSE_WAIT E_FIN_FAILED"),
    ] {
        let found = transcript_of_all(&weir, &wire!(input, "PUB last\n", body));
        assert_eq!(found, format!("{expected} OK").trim(), "{}", input.escape_ascii());
    }
}

#[test]
fn a_body_that_is_cut_short_is_an_error_and_queues_nothing() {
    let weir = Weir::start();
    for (input, expected) in [
        (wire!("PUB t"), ""),
        (wire!("PUB t\n\0\0"), "E_BAD_MESSAGE"),
        (wire!("PUB t\n", int(5), "four"), "E_BAD_MESSAGE"),
        (wire!("MPUB t\n"), "E_BAD_BODY"),
        (wire!("MPUB t\n", int(20)), "E_BAD_BODY"),
        (wire!("MPUB t\n", int(20), int(2), sized("one")), "E_BAD_MESSAGE"),
        (wire!("IDENTIFY\n", int(5), "{}"), "E_BAD_BODY"),
        (wire!("AUTH\n"), "E_BAD_BODY"),
    ] {
        assert_eq!(transcript_of_all(&weir, &input), expected, "{}", input.escape_ascii());
    }
    assert_eq!(weir.topic_stats("t"), json!(null));
}

#[test]
fn replies_keep_the_order_of_commands_however_the_bytes_arrive() {
    let (weir, body) = (Weir::start(), sized("x"));
    // Replies that wait for the disk alternate with ones that need not.
    let round = wire!("PUB t\n", body, "FIN ", ID, "\nMPUB u\n", int(14), int(2), body, body);
    let round = wire!(round, "TOUCH ", ID, "\nPUB e#ephemeral\n", body, "DPUB t 1\n", body);
    let input = wire!("  V2IDENTIFY\n", sized("{}"), SUB, round.repeat(20), "CLS\nPUB t\n", body);
    let input = wire!(input, "WHAT\nPUB never\n", body);
    let rounds = "OK E_FIN_FAILED OK E_TOUCH_FAILED OK OK ".repeat(20);
    for size in [1, 7, input.len()] {
        let mut conn = Conn::without_magic(&weir.tcp);
        input.chunks(size).for_each(|chunk| _ = conn.send(chunk));
        assert_eq!(transcript(&mut conn), format!("OK OK {rounds}CLOSE_WAIT OK E_INVALID"));
    }
    assert_has(&weir.topic_stats("t"), json!({"depth": 3 * 41}));
    assert_eq!(weir.topic_stats("never"), json!(null));
}

#[test]
fn a_message_has_its_publish_time_and_one_id_on_every_channel() {
    let weir = Weir::start();
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    let [mut a, mut b] = ["a", "b"].map(|channel| weir.subscribe("t", channel, 2));
    let (before, body) = (now(), "\0\r\n é\nFIN ".repeat(90_000));
    weir.connect().send_mpub("t", &[&body, "second"]).ok();

    let (first, second) = (a.message(), a.message());
    assert!(first.body == body && first == b.message() && second == b.message());
    assert!((before - 1_000_000..=now() + 1_000_000).contains(&first.timestamp));
    assert_eq!(first.attempts, 1);
    assert_eq!(format!("{:016x}", u64::from_str_radix(&first.id, 16).unwrap()), first.id);
    assert_ne!(first.id, second.id);
}

#[test]
fn a_full_channel_refuses_consumers_until_one_leaves() {
    let weir = Weir::with(&["--max-channel-consumers=1"]);
    let mut first = weir.subscribe("t", "c", 1);
    assert_eq!(weir.connect().send("SUB t c\n").fatal(), "E_SUB_FAILED");
    weir.subscribe("t", "other", 1);
    first.send("WHAT\n").fatal();
    weir.subscribe("t", "c", 1);
}
