//! SIP PUBLISH, against a server that the test plays by hand.

use std::net::{SocketAddr, UdpSocket};

use crate::harness::*;
use crate::support::PATIENCE;

struct Server {
    socket: UdpSocket,
    answered: Vec<String>,
}

struct Request {
    text: String,
    from: SocketAddr,
}

impl Request {
    fn header(&self, name: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

impl Server {
    fn start(script: &str) -> (Self, Weir, Router) {
        let (socket, weir) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Weir::start());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let url = format!("sip:{}", socket.local_addr().unwrap());
        let config = format!("{}max_attempts = 1\n[presence]\npublish_url = '{url}'", nsq(&weir));
        let router = Setup::new(&config, script).start();
        (Self { socket, answered: Vec::new() }, weir, router)
    }

    fn request(&self) -> Request {
        let mut buffer = [0; 4096];
        loop {
            let (size, from) = self.socket.recv_from(&mut buffer).unwrap();
            let text = String::from_utf8(buffer[..size].into()).unwrap();
            if !self.answered.contains(&text) {
                return Request { text, from };
            }
        }
    }

    /// Answers the next request with this status line and these headers.
    fn answer(&mut self, lines: &str) -> Request {
        let request = self.request();
        let via = request.header("Via").unwrap();
        for lines in ["100 Trying", lines] {
            let response = format!("SIP/2.0 {lines}\r\nVia: {via}\r\n\r\n");
            self.socket.send_to(response.as_bytes(), request.from).unwrap();
        }
        self.answered.push(request.text.clone());
        request
    }
}

#[test]
fn a_dialog_is_published_and_then_modified_by_its_tag() {
    let (mut server, weir, _router) = Server::start(PUBLISH_ALL);
    send(
        &weir,
        &["early", "confirmed", "terminated", "early"].map(|state| dialog("ann", "1", state)),
    );
    let lost = server.request();
    let first = server.answer("200 OK\r\nSIP-ETag: one");
    assert_eq!(first.text, lost.text);
    assert!(first.text.starts_with("PUBLISH sip:ann@example.test SIP/2.0\r\n"));
    let headers =
        ["Event", "Content-Type", "Expires", "SIP-If-Match"].map(|name| first.header(name));
    assert_eq!(headers, [Some("dialog"), Some("application/dialog-info+xml"), Some("3600"), None]);

    assert_eq!(server.answer("412 Conditional Request Failed").header("SIP-If-Match"), Some("one"));
    let anew = server.answer("200 OK\r\nSIP-ETag: two");
    assert_eq!((anew.header("SIP-If-Match"), state_in(&anew.text)), (None, "confirmed"));

    server.answer("503 Service Unavailable");
    server.answer("423 Interval Too Brief\r\nMin-Expires: 300");
    let last = server.answer("200 OK\r\nSIP-ETag: three");
    assert_eq!((last.header("SIP-If-Match"), last.header("Expires")), (Some("two"), Some("300")));
    assert_eq!(state_in(&last.text), "terminated");
    // The late `early` would be waiting for an answer if it had been sent.
    all_acknowledged(&weir);
}

#[test]
fn a_flush_that_is_overtaken_still_removes_earlier_dialogs() {
    let (open, gate) = std::sync::mpsc::channel::<()>();
    let gate = std::sync::Mutex::new(gate);
    let web = Web::start(move |_| {
        _ = gate.lock().unwrap().recv();
        done()
    });
    let (mut server, weir, _router) = Server::start(&format!(
        "event_route('nsq:consumer-event', function(event)
           if event:json('Flush-Level') then http_request('{}', {{timeout = 30}}) end
           nsq_pua_publish(event.body)
         end)",
        web.url
    ));
    let flush = with(dialog("ann", "2", "early"), "Flush-Level", 1);
    send(&weir, &[dialog("ann", "1", "confirmed"), flush, dialog("ann", "2", "confirmed")]);
    server.answer("200 OK\r\nSIP-ETag: one");
    server.answer("200 OK\r\nSIP-ETag: two");
    drop(open);
    let removal = server.answer("200 OK\r\nExpires: 0");
    assert_eq!(
        (removal.header("SIP-If-Match"), removal.header("Expires")),
        (Some("one"), Some("0"))
    );
    all_acknowledged(&weir);
}

#[test]
fn a_short_grant_is_renewed_a_flush_removes_and_a_refusal_is_a_failure() {
    let (mut server, weir, _router) = Server::start(PUBLISH_ALL);
    send(&weir, &[dialog("ann", "1", "confirmed")]);
    server.answer("200 OK\r\nSIP-ETag: one\r\nExpires: 1");
    let renewal = server.answer("200 OK\r\nSIP-ETag: two");
    assert_eq!(
        (renewal.header("SIP-If-Match"), renewal.header("Content-Length")),
        (Some("one"), Some("0"))
    );

    send(&weir, &[with(dialog("ann", "2", "early"), "Flush-Level", 1)]);
    server.answer("200 OK\r\nSIP-ETag: three");
    let removal = server.answer("200 OK\r\nExpires: 0");
    assert_eq!(
        (removal.header("SIP-If-Match"), removal.header("Expires")),
        (Some("two"), Some("0"))
    );

    send(&weir, &[mailbox("bob", "m", 1)]);
    server.answer("489 Bad Event");
    let reason = "for sip:bob@example.test, PUBLISH was answered 489 Bad Event";
    assert_eq!(dead_letters(&weir, 1)[0]["reason"], reason);
}
