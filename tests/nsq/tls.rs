//! TLS over TCP and HTTPS. Version 1 certificates, and compression inside TLS, are in `interop/`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, StreamOwned, SupportedProtocolVersion};
use serde_json::{Value, json};

use crate::identify::negotiate;
use crate::support::{Certs, Conn, Frame, Weir, sized};
use crate::{assert_has, numbered, wire};

type Secure = StreamOwned<ClientConnection, TcpStream>;

pub struct Client(Arc<ClientConfig>);

impl Client {
    pub fn new(certs: &Certs, own: Option<&Certs>, tls: &'static SupportedProtocolVersion) -> Self {
        Self(certs.client(own, tls))
    }

    fn secure(&self, Conn(plain): Conn) -> BufReader<Secure> {
        let tls = ClientConnection::new(self.0.clone(), "localhost".try_into().unwrap()).unwrap();
        BufReader::new(StreamOwned::new(tls, plain.into_inner()))
    }

    fn upgrade(&self, conn: Conn) -> io::Result<Conn<Secure>> {
        let mut conn = Conn(self.secure(conn));
        conn.0.fill_buf()?;
        conn.ok();
        Ok(conn)
    }

    pub fn connect(&self, weir: &Weir) -> io::Result<Conn<Secure>> {
        let (conn, reply) = negotiate(weir, json!({"tls_v1": true}));
        assert_eq!(reply["tls_v1"], true);
        self.upgrade(conn)
    }

    fn publish_over_https(&self, weir: &Weir) -> io::Result<()> {
        let (mut stream, mut reply) =
            (self.secure(Conn::without_magic(&weir.https)), String::new());
        stream.get_mut().write_all(b"POST /pub?topic=t HTTP/1.0\r\nContent-Length: 1\r\n\r\nx")?;
        stream.read_to_string(&mut reply)?;
        assert!(reply.ends_with("\r\n\r\nOK"), "{reply}");
        Ok(())
    }
}

#[test]
fn messages_cross_tls_and_stats_name_the_session() {
    let certs = Certs::generate();
    let weir = certs.serve(&[]);
    let bodies = [numbered(100), vec!["x".repeat(1 << 20)]].concat();
    for (version, name) in [(&TLS12, "TLS1.2"), (&TLS13, "TLS1.3")] {
        let mut conn = Client::new(&certs, None, version).connect(&weir).unwrap();
        conn.send_mpub(name, &bodies).ok();
        let mut conn = conn.subscribe(name, "c", 10);
        assert!(conn.consume(bodies.len()) == bodies);
        let client = &weir.channel_stats(name, "c")["clients"][0];
        assert_has(client, json!({"tls": true, "tls_version": name}));
        assert!(client["tls_cipher_suite"].as_str().unwrap().starts_with("TLS_"));
    }
}

#[test]
fn each_policy_admits_the_clients_that_it_should() {
    let (certs, strangers) = (Certs::generate(), Certs::generate());
    for (flag, oldest, admitted) in [
        ("--tls-min-version=tls1.0", &TLS12, [true, true, true]),
        ("--tls-min-version=tls1.3", &TLS13, [true, true, true]),
        ("--tls-client-auth-policy=require", &TLS12, [false, true, true]),
        ("--tls-client-auth-policy=require-verify", &TLS12, [false, false, true]),
    ] {
        let weir = certs.serve(&[flag]);
        for (own, admitted) in [None, Some(&strangers), Some(&certs)].into_iter().zip(admitted) {
            for version in [&TLS12, &TLS13] {
                let client = Client::new(&certs, own, version);
                let found =
                    [client.connect(&weir).is_ok(), client.publish_over_https(&weir).is_ok()];
                let admitted = admitted && (version == &TLS13 || oldest == &TLS12);
                assert_eq!(found, [admitted; 2], "{flag} {version:?}");
            }
        }
    }
}

#[test]
fn requiring_tls_refuses_plaintext() {
    let certs = Certs::generate();
    let client = Client::new(&certs, Some(&certs), &TLS13);
    for (flags, plain_http) in [
        (&["--tls-required"][..], false),
        (&["--tls-required=tcp-https"], true),
        (&["--tls-client-auth-policy=require"], false),
        (&["--tls-client-auth-policy=require", "--tls-required=tcp-https"], true),
    ] {
        let weir = certs.serve(flags);
        for line in ["PUB t\n", "SUB t c\n", "NOP\n", "AUTH\n"] {
            assert_eq!(weir.connect().identify("{}").send(line).fatal(), "E_INVALID", "{flags:?}");
        }
        client.connect(&weir).unwrap().send_with("PUB t", "x").ok();
        client.publish_over_https(&weir).unwrap();

        let (ping, port) = (weir.get("/ping"), weir.https.rsplit_once(':').unwrap().1);
        assert_eq!(ping.status, if plain_http { 200 } else { 403 }, "{flags:?}");
        if !plain_http {
            let port: u16 = port.parse().unwrap();
            assert_eq!(ping.json(), json!({"message": "TLS_REQUIRED", "https_port": port}));
        }
    }
}

#[test]
fn plaintext_sent_ahead_of_the_handshake_is_not_obeyed() {
    let certs = Certs::generate();
    let weir = certs.serve(&["--tls-required=tcp-https"]);
    let (mut conn, identify) = (weir.connect(), r#"{"feature_negotiation":true,"tls_v1":true}"#);
    conn.send(wire!("IDENTIFY\n", sized(identify), "PUB early\n", sized("x"))).response();
    Client::new(&certs, None, &TLS13).upgrade(conn).unwrap().send_with("PUB t", "x").ok();
    assert_eq!(weir.topic_stats("early"), Value::Null);
}

#[test]
fn a_handshake_that_never_starts_is_given_up() {
    let certs = Certs::generate();
    let weir = certs.serve(&[]);
    let silent = [negotiate(&weir, json!({"tls_v1": true})).0, Conn::without_magic(&weir.https)];
    silent.into_iter().for_each(|mut conn| assert_eq!(conn.frame(), Frame::Closed));
}
