//! Replacing a certificate while the node runs, and the admin port's TLS.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::{Pid, Signal, kill_process};
use rustls::{ClientConnection, StreamOwned};

use crate::support::Certs;

fn dial(address: &str, trusted: &Certs) -> Option<StreamOwned<ClientConnection, TcpStream>> {
    let config = trusted.client(None, &rustls::version::TLS13);
    let mut tls = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(address).unwrap();
    tls.complete_io(&mut socket).ok().map(|_| StreamOwned::new(tls, socket))
}

#[test]
fn new_files_serve_the_next_handshake_on_every_port_once_both_are_there() {
    let (old, new) = (Certs::generate(), Certs::generate());
    let weir = old.serve(&["--admin-tls"]);
    let trusting = |certs| {
        [&weir.https, &weir.amqps, &weir.kubemq, &weir.admin]
            .map(|port| dial(port, certs).is_some())
    };
    let mut earlier = dial(&weir.admin, &old).unwrap();

    std::fs::copy(new.path("server.pem"), old.path("server.pem")).unwrap();
    assert_eq!(trusting(&old), [true; 4]);
    assert_eq!(weir.log().matches("keeping the old certificate").count(), 1);
    std::fs::rename(new.path("server.key"), old.path("server.key")).unwrap();
    kill_process(Pid::from_raw(weir.pid() as i32).unwrap(), Signal::HUP).unwrap();
    assert_eq!((trusting(&new), trusting(&old)), ([true; 4], [false; 4]));

    let mut reply = String::new();
    earlier.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    earlier.read_to_string(&mut reply).unwrap();
    assert!(reply.contains("\nweir_certificate_expiry_time_seconds "), "{reply}");
}
