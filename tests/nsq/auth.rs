//! AUTH, against a mock auth server.

use serde_json::{Value, json};

use crate::identify::negotiate;
use crate::support::{AuthServer, Certs, Conn, Weir, sized, wait_until};
use crate::{assert_has, sorted, tls, wire};

const SECRET: &str = "hunter2 &=é";

fn grant(topic: &str, channel: &str, permissions: &[&str]) -> Value {
    json!({"topic": topic, "channels": [channel], "permissions": permissions})
}

fn everything(ttl: i32) -> Value {
    json!({"ttl": ttl, "authorizations": [grant(".*", ".*", &["publish", "subscribe"])]})
}

fn authed(weir: &Weir) -> Conn {
    let mut conn = weir.connect();
    conn.ask("AUTH", SECRET);
    conn
}

#[test]
fn grants_decide_who_may_publish_and_subscribe() {
    let grants = [
        grant("^out$", "", &["publish"]),
        grant("jobs", "^work", &["subscribe"]),
        grant("^named$", ".+", &["publish", "subscribe"]),
    ];
    let answer =
        json!({"ttl": 60, "identity": "ann", "identity_url": "u", "authorizations": grants});
    let server = AuthServer::start(200, answer);
    let weir = Weir::guarded(&[&server.flag()]);

    let (mut conn, reply) = negotiate(&weir, json!({}));
    assert_eq!(reply["auth_required"], true);
    let reply = conn.ask("AUTH", SECRET);
    assert_eq!(reply, json!({"identity": "ann", "identity_url": "u", "permission_count": 3}));
    conn.send_with("PUB out", "x")
        .ok()
        .send_mpub("out", &["x"])
        .ok()
        .send("SUB old-jobs workers\n")
        .ok();
    let shown = json!({"authed": true, "auth_identity": "ann", "auth_identity_url": "u"});
    assert_has(&weir.channel_stats("old-jobs", "workers")["clients"][0], shown);
    assert_eq!(conn.send("PUB other\n").fatal(), "E_UNAUTHORIZED");
    assert_eq!(server.asked().len(), 1);

    for line in ["PUB jobs", "MPUB outer", "DPUB named 1", "SUB out c", "SUB jobs homework"] {
        assert_eq!(authed(&weir).send(wire!(line, "\n")).fatal(), "E_UNAUTHORIZED", "{line}");
        assert_eq!(weir.connect().send(wire!(line, "\n")).fatal(), "E_AUTH_FIRST", "{line}");
    }
    assert_eq!(weir.topic_stats("jobs"), Value::Null);
    assert_eq!(authed(&weir).send_with("AUTH", SECRET).fatal(), "E_INVALID");
    let mut hasty = weir.connect();
    hasty.send(wire!("AUTH\n", sized(SECRET), "PUB out\n", sized("x"))).response();
    hasty.ok();
}

#[test]
fn the_auth_server_is_told_who_is_asking() {
    let (server, certs) = (AuthServer::start(200, everything(60)), Certs::generate());
    authed(&Weir::with(&[&server.flag()]));
    let url = format!("--auth-http-address=http://{}/check?realm=x", server.address);
    let weir = certs.serve(&[&url, "--tls-client-auth-policy=require-verify"]);
    let client = tls::Client::new(&certs, Some(&certs), &rustls::version::TLS13);
    client.connect(&weir).unwrap().ask("AUTH", "s");

    let parts = |url: &String| sorted(url.split(['?', '&']).collect()).join(" ");
    assert_eq!(
        server.asked().iter().map(parts).collect::<Vec<_>>(),
        [
            "/auth common_name= remote_ip=127.0.0.1 secret=hunter2+%26%3D%C3%A9 tls=false",
            "/check common_name=ann realm=x remote_ip=127.0.0.1 secret=s tls=true",
        ]
    );
}

#[test]
fn an_unusable_answer_fails_and_the_secret_is_never_logged() {
    let server = AuthServer::start(200, everything(60));
    let url = format!("--auth-http-address=http://me:hunter2@{}/auth", server.address);
    let weir = Weir::guarded(&[&url, "--log-level=debug", "--http-client-request-timeout=500ms"]);
    let only = |grant: Value| json!({"ttl": 1, "authorizations": [grant]});
    for (status, body, expected) in [
        (0, Value::Null, "E_AUTH_FAILED"),
        (1, Value::Null, "E_AUTH_FAILED"),
        (403, json!({"message": SECRET}), "E_AUTH_FAILED"),
        (500, everything(60), "E_AUTH_FAILED"),
        (200, json!(format!("no such secret: {SECRET}")), "E_AUTH_FAILED"),
        (200, everything(0), "E_AUTH_FAILED"),
        (200, everything(-1), "E_AUTH_FAILED"),
        (200, only(grant("(", "", &["publish"])), "E_AUTH_FAILED"),
        (200, only(grant("", "(", &["publish"])), "E_AUTH_FAILED"),
        (200, only(grant("", "", &["admin"])), "E_AUTH_FAILED"),
        (200, json!({"ttl": 1, "authorizations": []}), "E_UNAUTHORIZED"),
        (200, json!({"ttl": 1, "authorizations": null}), "E_UNAUTHORIZED"),
    ] {
        server.answer(status, body.clone());
        assert_eq!(weir.connect().send_with("AUTH", SECRET).fatal(), expected, "{status} {body}");
    }
    weir.connect().send(wire!("AUTH ", SECRET, "\n")).fatal();
    let shown = weir.get("/config/auth_http_addresses").body + &weir.log();
    assert!(shown.contains("auth server") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn any_one_working_server_is_enough() {
    let servers = [0, 500, 200].map(|status| AuthServer::start(status, everything(60)));
    let weir = Weir::with(&[&servers[0].flag(), &servers[1].flag(), &servers[2].flag()]);
    wait_until("each has been asked", || {
        authed(&weir).send_with("PUB t", "x").ok();
        servers.iter().all(|server| !server.asked().is_empty())
    });
}

#[test]
fn grants_are_fetched_again_after_their_ttl_and_a_subscription_ends_with_them() {
    let server = AuthServer::start(200, everything(1));
    let weir = Weir::guarded(&[&server.flag()]);
    let (mut consumer, mut producer) = (authed(&weir).subscribe("t", "c", 1), authed(&weir));
    wait_until("the grants are renewed", || {
        producer.send_with("PUB other", "x").ok();
        server.asked().len() >= 3
    });

    server.answer(500, Value::Null);
    let before = server.asked().len();
    wait_until("the consumer has been asked about in vain", || server.asked().len() > before + 1);
    weir.publish("t", "still");
    assert_eq!(consumer.consume(1), ["still"]);

    server.answer(200, json!({"ttl": 1, "authorizations": [grant("nothing", "", &["publish"])]}));
    assert_eq!(consumer.fatal(), "E_UNAUTHORIZED");
    assert_eq!(producer.send_with("PUB other", "x").fatal(), "E_UNAUTHORIZED");
}

#[test]
fn an_address_that_can_never_work_is_refused_at_the_start() {
    for address in ["", "/run/auth.sock", "http:///auth", "ftp://127.0.0.1/", "127.0.0.1:port"] {
        let mut weir = Weir::stopped("weir", &[&format!("--auth-http-address={address}")]);
        assert!(weir.try_restart().is_err(), "{address:?}");
        assert!(weir.log().contains("--auth-http-address is not"), "{address:?}");
    }
}
