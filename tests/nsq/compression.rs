//! Snappy and deflate, through codecs that the server does not use.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::identify::negotiate;
use crate::support::{Conn, Weir};
use crate::{assert_has, numbered};

struct Duplex(Box<dyn Read>, Box<dyn Write>);

impl Read for Duplex {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Duplex {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

/// A compressed connection, and the socket under it.
fn compressed(weir: &Weir, codec: &str) -> (Conn<Duplex>, TcpStream) {
    let (Conn(input), reply) = negotiate(weir, json!({codec: true}));
    assert_eq!(reply[codec], true);
    let [output, socket] = [(); 2].map(|()| input.get_ref().try_clone().unwrap());
    let duplex = match codec {
        "snappy" => Duplex(
            Box::new(snap::read::FrameDecoder::new(input)),
            Box::new(snap::write::FrameEncoder::new(output)),
        ),
        _ => Duplex(
            Box::new(flate2::bufread::DeflateDecoder::new(input)),
            Box::new(flate2::write::DeflateEncoder::new(output, flate2::Compression::fast())),
        ),
    };
    // Larger than any reply here, so that the decoder keeps nothing back.
    let mut conn = Conn(BufReader::with_capacity(1 << 20, duplex));
    conn.ok();
    (conn, socket)
}

#[test]
fn a_compressed_connection_publishes_consumes_and_hears_errors() {
    let (weir, mut random) = (Weir::start(), fastrand::Rng::with_seed(1));
    let noise: String = (0..150_000).map(|_| random.alphanumeric()).collect();
    let bodies = [numbered(200), vec![noise, "z".repeat(300_000)]].concat();
    for codec in ["snappy", "deflate"] {
        let (mut conn, _) = compressed(&weir, codec);
        conn.send_mpub(codec, &bodies).ok();
        let mut conn = conn.subscribe(codec, "c", 10);
        assert!(conn.consume(bodies.len()) == bodies, "{codec}");
        assert_has(&weir.channel_stats(codec, "c")["clients"][0], json!({codec: true}));
        assert_eq!(conn.send("WHAT\n").error(), "E_INVALID");
    }
}

#[test]
fn a_broken_stream_closes_its_connection_and_publishes_nothing() {
    let weir = Weir::start();
    for codec in ["snappy", "deflate"] {
        let (mut conn, mut socket) = compressed(&weir, codec);
        conn.send("PUB t\n");
        socket.write_all(b"\x07\x04\x00\x00junk").unwrap();
        // Whether an error comes first depends on where the server's reads fall.
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_eq!(weir.topic_stats("t"), Value::Null);
}

#[test]
fn compression_cannot_be_layered_on_itself() {
    let weir = Weir::start();
    let again = r#"{"feature_negotiation":true,"deflate":true}"#;
    assert_eq!(
        compressed(&weir, "snappy").0.send_with("IDENTIFY", again).error(),
        "E_IDENTIFY_FAILED"
    );
}
