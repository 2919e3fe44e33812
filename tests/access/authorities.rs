//! Auth servers, JWTs and flags, and the refusal to serve other hosts with none of them.

use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::amqp::{self, Closed};
use crate::kubemq::{message, unix_nanos};
use crate::support::{AuthServer, Weir, http_as, wait_until, weir};
use crate::{add_user, amqp_as, doors, grants, kubemq_as, nsq_as};

fn with_jwt() -> Weir {
    let mut weir = Weir::stopped("weir", &[]);
    let key = weir.scratch.path().join("key");
    std::fs::write(&key, "secret").unwrap();
    weir.flags.push(format!("--kubemq-jwt-key={}", key.display()));
    weir.started()
}

fn jwt(claims: Value) -> String {
    jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(b"secret").unwrap())
        .unwrap()
}

#[test]
fn each_kind_closes_every_door_and_its_secret_works_at_all_but_for_users() {
    let server = AuthServer::start(403, json!({}));
    let all = [
        (Weir::with(&[&server.flag()]), "sesame".into()),
        (with_jwt(), jwt(json!({}))),
        (Weir::with(&["--amqp-user=ann:pw", "--allow-anonymous"]), "ann:pw".into()),
    ];
    all.iter().for_each(|(weir, _)| doors::assert_closed(weir));
    let grant = json!({"topic": ".*", "channels": [".*"], "permissions": ["publish", "subscribe"]});
    server.answer(200, json!({"ttl": 60, "authorizations": [grant]}));
    for (weir, secret) in &all {
        for (what, _, attempt) in doors::rows() {
            let is_of_users = ["/user", "/token", "/backup"].iter().any(|path| what.contains(path));
            assert_eq!(attempt(weir, secret), !is_of_users, "{what}, with {secret}");
        }
    }
}

#[test]
fn an_auth_servers_grant_of_both_permissions_allows_managing_that_topic() {
    let grant = |topic, permissions: &[&str]| json!({"topic": topic, "channels": [".*"], "permissions": permissions});
    let all = [
        grant("^both$", &["publish", "subscribe"]),
        grant("^out$", &["publish"]),
        grant("^in$", &["subscribe"]),
    ];
    let server =
        AuthServer::start(200, json!({"ttl": 60, "identity": "ann", "authorizations": all}));
    let weir = Weir::with(&[&server.flag()]);
    let post = |path: &str| http_as("sesame", &weir.http, "POST", path, b"x").status;
    for (path, statuses) in [("/pub", [200, 200, 403]), ("/topic/delete", [200, 403, 403])] {
        assert_eq!(
            ["both", "out", "in"].map(|topic| post(&format!("{path}?topic={topic}"))),
            statuses
        );
    }
    assert_eq!(server.asked().len(), 1, "requests share an answer for its ttl");
    assert!(weir.log().contains(r#"user="ann""#));
}

#[test]
fn a_jwt_can_narrow_its_rights_and_its_connections_end_with_it() {
    let weir = with_jwt();
    let narrow = jwt(json!({"sub": "ann", "weir_grants": grants("write:own")}));
    let client = kubemq_as(&weir, &narrow);
    assert_eq!(
        ["own", "other"].map(|name| client.try_send(message(name, "x")).is_error),
        [false, true]
    );

    let brief = jwt(json!({"sub": "ann", "exp": unix_nanos() / 1_000_000_000 + 4}));
    let [mut lapsing, mut renewing] = [(); 2].map(|()| amqp_as(&weir, &brief).unwrap());
    let mut consumer = nsq_as(&weir, &brief).subscribe("t", "c", 1);
    let secret = amqp::BytesMut::from(jwt(json!({"sub": "ann"})).as_bytes());
    renewing.raw(amqp::method(0, amqp::CONNECTION_UPDATE_SECRET, &[&secret, &"it runs out"]));
    assert_eq!(renewing.frame().unwrap().2, amqp::CONNECTION_UPDATE_SECRET_OK.to_be_bytes());
    assert_eq!(
        (consumer.fatal(), lapsing.closed()),
        ("E_UNAUTHORIZED".into(), Closed::Connection(320))
    );
    renewing.assert_quiet();
}

#[test]
fn serving_other_hosts_takes_authentication_or_consent() {
    for flag in ["tcp", "http", "discovery-tcp", "discovery-http", "kubemq", "amqp", "admin"] {
        let mut weir = Weir::stopped("weir", &[&format!("--{flag}-address=0.0.0.0:0")]);
        assert_eq!(weir.try_restart().unwrap_err().code(), Some(1), "{flag}");
        assert!(weir.log().contains("--allow-anonymous") && weir.log().contains("--admin-user"));
    }
    let exposed = "--tcp-address=0.0.0.0:0";
    Weir::with(&[exposed, "--allow-anonymous"]);
    Weir::guarded(&[exposed]);
    Weir::nsqd(&[exposed]);

    let mut stored = Weir::start();
    stored.secret = add_user(&stored, "root", "admin:*");
    stored.flags.push(exposed.into());
    stored.restart();
    assert_eq!(
        crate::api(&stored, "DELETE", "/user?name=root&reopen=true", Value::Null).status,
        409
    );
}

#[test]
fn the_environment_gives_consent_or_an_administrator() {
    for (name, value, starts) in [
        ("WEIR_ALLOW_ANONYMOUS", "1", true),
        ("WEIR_ALLOW_ANONYMOUS", "false", false),
        ("WEIR_ADMIN_USER", "root:hunter2", true),
        ("WEIR_ADMIN_USER", "hunter2", false),
    ] {
        let (data, host, mut serve) =
            (tempfile::tempdir().unwrap(), crate::support::own_host(), weir());
        serve
            .args(["serve", "--bind", &host, "--tcp-address=0.0.0.0:0", "--data-path"])
            .arg(data.path());
        let piped = std::process::Stdio::piped;
        let mut child = serve.env(name, value).stdout(piped()).stderr(piped()).spawn().unwrap();
        let greeted = std::io::Read::read(child.stdout.as_mut().unwrap(), &mut [0]).unwrap() == 1;
        _ = child.kill();
        let complaint = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
        assert!(greeted == starts && !complaint.contains("hunter2"), "{name}={value}: {complaint}");
    }
}

#[test]
fn a_jwt_is_refused_from_the_moment_that_it_ends() {
    let weir = with_jwt();
    let ended = jwt(json!({"exp": unix_nanos() / 1_000_000_000}));
    assert_eq!(http_as(&ended, &weir.http, "GET", "/stats", b"").status, 401);
}

#[test]
fn the_limit_on_failed_logins_keeps_no_connection_of_a_withdrawn_secret() {
    let grant = json!({"topic": ".*", "channels": [".*"], "permissions": ["subscribe"]});
    let server = AuthServer::start(200, json!({"ttl": 1, "authorizations": [grant]}));
    let weir = Weir::with(&[&server.flag(), "--admin-user=root:pw"]);
    let _held: Vec<_> = (0..50).map(|_| nsq_as(&weir, "sesame").subscribe("t", "c", 1)).collect();
    server.answer(403, json!({}));
    wait_until("all are closed", || {
        // Its owner keeps trying, and so uses up every try that the limit allows.
        http_as("sesame", &weir.http, "GET", "/stats", b"");
        http_as("root:pw", &weir.admin, "GET", "/api/v1/clients", b"").json()["total"] == 0
    });
}

#[test]
fn only_a_manager_of_users_may_choose_who_is_sent_the_lookupd_secret() {
    let put = |weir: &Weir, secret: &str| {
        http_as(secret, &weir.http, "PUT", "/config/nsqlookupd_tcp_addresses", b"[]").status
    };
    let weir = Weir::guarded(&["--amqp-user=ann:pw", "--lookupd-secret=sesame"]);
    assert_eq!([put(&weir, "ann:pw"), put(&weir, &weir.secret)], [403, 200]);
    assert_eq!(put(&Weir::guarded(&["--amqp-user=ann:pw"]), "ann:pw"), 200);
}
