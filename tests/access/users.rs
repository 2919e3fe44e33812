//! Making users, keeping them, and taking their rights away.

use serde_json::{Value, json};

use crate::amqp::Closed;
use crate::kubemq::event;
use crate::support::{Frame, Weir, http_as, start, start_with_input, wait_until};
use crate::{add_user, amqp_as, api, doors, grants, kubemq_as, nsq_as};

fn status(weir: &Weir, secret: &str) -> u16 {
    http_as(secret, &weir.http, "GET", "/stats", b"").status
}

fn clients(weir: &Weir) -> Vec<Value> {
    api(weir, "GET", "/clients", Value::Null).json()["items"].as_array().unwrap().clone()
}

#[test]
fn the_first_user_closes_every_door_and_outlives_a_kill() {
    let mut weir = Weir::with(&["--queue-default-wait=0"]);
    let mut anonymous = weir.subscribe("t", "c", 1);
    for useless in
        [json!({"grants": grants("read:*"), "token": true}), json!({"grants": grants("admin:*")})]
    {
        assert_eq!(api(&weir, "PUT", "/user?name=ann", useless).error(), "409 USER_CONFLICT");
    }
    let root = json!({"grants": grants("admin:*"), "password": "hunter2: é"});
    assert_eq!(api(&weir, "PUT", "/user?name=root", root).status, 200);
    assert_eq!(anonymous.fatal(), "E_UNAUTHORIZED");
    weir.secret = "root:hunter2: é".into();
    let token = add_user(&weir, "ann", "read:*");

    weir.restart();
    doors::assert_closed(&weir);
    assert_eq!([&*weir.secret, &token, "root:hunter2"].map(|s| status(&weir, s)), [200, 200, 401]);
    weir.terminate();
    let mut folders = vec![weir.data_path()];
    while let Some(path) = folders.pop() {
        if let Ok(entries) = path.read_dir() {
            folders.extend(entries.map(|entry| entry.unwrap().path()));
            continue;
        }
        let bytes = std::fs::read(&path).unwrap();
        for secret in ["hunter2", &token] {
            assert!(memchr::memmem::find(&bytes, secret.as_bytes()).is_none(), "{path:?}");
        }
    }
}

#[test]
fn the_last_administrator_goes_only_to_reopen_the_node() {
    let mut weir = Weir::start();
    weir.secret = add_user(&weir, "root", "admin:*");
    add_user(&weir, "ann", "admin:orders");
    let delete = |query: &str| api(&weir, "DELETE", &format!("/user?{query}"), Value::Null).status;
    assert_eq!(api(&weir, "PUT", "/user?name=root", json!({"grants": []})).status, 409);
    assert_eq!(["name=root&reopen=true", "name=ann", "name=root"].map(delete), [409, 200, 409]);
    assert_eq!(status(&weir, ""), 401);
    assert_eq!(delete("name=root&reopen=true"), 200);
    assert_eq!(status(&weir, ""), 200);
}

#[test]
fn withdrawing_a_user_ends_their_connections_and_nobody_elses() {
    let weir = Weir::guarded(&[]);
    amqp_as(&weir, &weir.secret).unwrap().fill("q", &[]);
    let mut bystander = nsq_as(&weir, &add_user(&weir, "bob", "admin:*"));
    for (method, change) in [
        ("DELETE", Value::Null),
        ("PUT", json!({"password": "another"})),
        ("PUT", json!({"grants": grants("read:other")})),
    ] {
        let ann = json!({"password": "pw", "grants": grants("admin:*")});
        assert_eq!(api(&weir, "PUT", "/user?name=ann", ann).status, 200);
        let mut nsq = nsq_as(&weir, "ann:pw").subscribe("t", "c", 1);
        let mut amqp = amqp_as(&weir, "ann:pw").unwrap();
        amqp.consume("q");
        let kubemq = kubemq_as(&weir, "ann:pw");
        let _events = kubemq.listen("news", "");
        weir.publish("t", "held");
        nsq.message();
        let users = || clients(&weir).iter().filter(|client| client["user"] == "ann").count();
        assert_eq!(users(), 3);

        // Neither takes anything away.
        assert_eq!(api(&weir, "POST", "/token?name=ann", Value::Null).status, 200);
        add_user(&weir, "cy", "read:*");
        amqp.assert_quiet();
        kubemq.emit(event("other", "x"));

        assert_eq!(api(&weir, method, "/user?name=ann", change).status, 200);
        assert_eq!(
            (nsq.fatal(), amqp.closed()),
            ("E_UNAUTHORIZED".into(), Closed::Connection(320))
        );
        drop(amqp);
        wait_until("her connections are gone", || users() == 0);
        assert_eq!(weir.channel_stats("t", "c")["in_flight_count"], 0);
        bystander.send_with("PUB u", "x").ok();
    }
}

#[test]
fn revoking_a_token_leaves_the_users_others() {
    let weir = Weir::guarded(&[]);
    let old = add_user(&weir, "ann", "write:*");
    let new = api(&weir, "POST", "/token?name=ann", Value::Null).json();
    let [mut by_old, mut by_new] = [&old, new["token"].as_str().unwrap()].map(|t| nsq_as(&weir, t));
    let listed = api(&weir, "GET", "/user?name=ann", Value::Null);
    assert!(!listed.body.contains("weir_") && !listed.body.contains("digest"));
    let path = format!("/token?name=ann&id={}", listed.json()["tokens"][0]["id"].as_str().unwrap());
    assert_eq!(api(&weir, "DELETE", &path, Value::Null).status, 200);
    assert_eq!((by_old.fatal(), status(&weir, &old)), ("E_UNAUTHORIZED".into(), 401));
    by_new.send_with("PUB t", "x").ok();
}

#[test]
fn an_operator_disconnects_a_client_of_any_protocol() {
    let weir = Weir::start();
    let (mut nsq, mut amqp) = (weir.subscribe("t", "c", 1), amqp_as(&weir, "").unwrap());
    amqp.fill("q", &[]).consume("q");
    let kubemq = kubemq_as(&weir, "");
    let _events = kubemq.listen("news", "");
    let read =
        |client: &Value| format!("{} {}", client["protocol"], client["subscriptions"][0]["topic"]);
    wait_until("each is listed with what it reads", || {
        clients(&weir).iter().map(read).eq([r#""nsq" "t""#, r#""amqp" "q""#, r#""kubemq" "news""#])
    });
    for client in clients(&weir) {
        assert_eq!(client.get("delivered_count").is_some(), client["protocol"] == "nsq");
        assert_eq!(
            api(&weir, "DELETE", &format!("/client?id={}", client["id"]), Value::Null).status,
            200
        );
    }
    assert_eq!((nsq.fatal(), amqp.closed()), ("E_DISCONNECTED".into(), Closed::Connection(320)));
    drop(amqp);
    wait_until("all are gone", || clients(&weir).is_empty());
}

#[test]
fn guesses_are_limited_across_protocols_but_tokens_are_not_held_back() {
    let weir = Weir::guarded(&[]);
    let token = add_user(&weir, "ann", "read:*");
    let mut guess = 0;
    wait_until("guessing is refused", || {
        guess += 1;
        status(&weir, &format!("root:{guess}")) == 429
    });
    assert!(guess > 20);
    // One more guess is allowed every few seconds, and may fall to any of these.
    wait_until("the right password waits too", || {
        guess += 1;
        status(&weir, &format!("root:{guess}"));
        let reply = weir.get("/stats");
        reply.status == 429
            && reply.header("Retry-After").is_some()
            && matches!(weir.connect().send_with("AUTH", &weir.secret).frame(), Frame::Error(_))
            && amqp_as(&weir, &weir.secret).is_err()
    });
    assert_eq!(status(&weir, &token), 200);
}

#[test]
fn guesses_count_though_they_come_at_once_and_wait_for_no_answer() {
    let weir = Weir::guarded(&[]);
    let guess = |number| {
        let mut conn = weir.connect();
        conn.send_with("AUTH", format!("root:{number}"));
        conn
    };
    let _hasty: Vec<_> = (0..60).map(guess).collect();
    wait_until("they have been counted", || status(&weir, &weir.secret) == 429);
    assert!(weir.log().matches("a login failed").count() < 30);
}

#[test]
fn bad_users_are_refused_with_the_cause() {
    let weir = Weir::guarded(&[]);
    for (name, body, status, cause) in [
        ("a:b", json!({}), 400, "no colon"),
        ("a%0Ab", json!({}), 400, "control character"),
        ("", json!({}), 400, "1 to 128 bytes"),
        ("root", json!({}), 409, "comes from a flag"),
        ("ann", json!({"password": 123456}), 400, "must be a string"),
        ("ann", json!({"password": "x".repeat(2000)}), 400, "1024 bytes"),
        ("ann", json!({"grants": grants("own:*")}), 400, "own"),
        ("ann", json!({"grants": grants("read:re:(")}), 400, "unclosed group"),
        ("ann", json!({"rights": []}), 400, "rights"),
    ] {
        let reply = api(&weir, "PUT", &format!("/user?name={name}"), body);
        assert!(reply.status == status && reply.body.contains(cause), "{name}: {reply:?}");
        assert!(!reply.body.contains("123456"));
    }
    assert_eq!(api(&weir, "GET", "/users", Value::Null).json()["total"], 1);
}

#[test]
fn the_shell_manages_users_and_the_tools_log_in() {
    let weir = Weir::start();
    let users = |line: &str| format!("weir users {line} --address {}", weir.admin);
    start(&users("add ann --read orders.*")).fails_with("nobody to manage users");
    let root = start(&users("add root --admin *")).succeeds();
    let as_root = |line: &str| users(&format!("{line} --auth-secret {}", root.trim()));
    start(&users("list")).fails_with("WEIR_AUTH_SECRET");
    start_with_input(&as_root("add ann --read t --password"), b"pw\r\n").succeeds();
    start(&as_root("add ann")).fails_with("exists already");
    start(&as_root("grant nobody --write t")).fails_with("no stored user");
    start(&as_root("grant ann --admin t")).succeeds();
    let listed = start(&as_root("list")).succeeds();
    assert!(listed.contains("read t, admin t"), "{listed}");

    let (tcp, http, lookupd) = (&weir.tcp, &weir.http, &weir.lookupd_http);
    for line in [
        format!("weir pub t tea --address {tcp}"),
        format!("weir tail t -n 1 --lookupd-http-address {lookupd}"),
        format!("weir stat t --count 1 --interval 10ms --nsqd-http-address {http}"),
        format!("weir stat t --count 1 --interval 10ms --lookupd-http-address {lookupd}"),
    ] {
        start(&format!("{line} --auth-secret ann:pw")).succeeds();
    }
    for shape in ["batch", "http-pub"] {
        let line =
            format!("weir bench {shape} --count 50 --address {tcp} --nsqd-http-address {http}");
        start(&format!("{line} --auth-secret {}", root.trim())).succeeds();
    }

    start(&as_root("deny ann --admin t")).succeeds();
    start(&format!("weir pub t tea --address {tcp} --auth-secret ann:pw"))
        .fails_with("write right");
    start_with_input(&as_root("password ann"), b"new\n").succeeds();
    assert_eq!(["ann:pw", "ann:new"].map(|secret| status(&weir, secret)), [401, 200]);
    start(&as_root("delete ann")).succeeds();
    assert_eq!(status(&weir, "ann:new"), 401);
}

#[test]
fn users_move_with_definitions_from_rabbitmq_and_between_nodes() {
    let (first, second) = (Weir::guarded(&[]), Weir::guarded(&[]));
    // Of the password test12.
    let hash = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR";
    let file = json!({
        "users": [{"name": "ann", "password_hash": hash, "tags": []}],
        "permissions": [{"user": "ann", "vhost": "/", "configure": "", "write": "^out$", "read": ".*"}],
    });
    assert_eq!(
        api(&first, "POST", "/definitions?users=true&dry_run=true", file.clone()).status,
        200
    );
    assert!(api(&first, "POST", "/definitions", file.clone()).body.contains("--users"));
    assert_eq!(status(&first, "ann:test12"), 401);
    assert_eq!(api(&first, "POST", "/definitions?users=true", file).json()["created"]["users"], 1);
    let token = add_user(&first, "bob", "read:*");
    assert!(!api(&first, "GET", "/definitions", Value::Null).body.contains("ann"));
    assert_eq!(
        http_as(&token, &first.admin, "GET", "/api/v1/definitions?users=true", b"").status,
        403
    );
    let exported = api(&first, "GET", "/definitions?users=true", Value::Null).json();
    assert_eq!(api(&second, "POST", "/definitions?users=true", exported).status, 200);
    assert_eq!(status(&second, &token), 200);
    let mut ann = nsq_as(&second, "ann:test12");
    assert_eq!(ann.send_with("PUB out", "x").ok().send("PUB other\n").fatal(), "E_UNAUTHORIZED");
}
