//! The audit log, JSON logs, and secrets' absence from all that a node tells.

use serde_json::{Value, json};

use crate::amqp::QUEUE_PURGE;
use crate::support::{Weir, http_as, wait_until};
use crate::{add_user, amqp_as, api, kubemq_as, nsq_as};

fn lines(weir: &Weir) -> Vec<Value> {
    weir.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn admin_actions_are_logged_with_who_did_them_at_any_level() {
    let weir = Weir::guarded(&["--log-format=json"]);
    let (ann, reader) = (add_user(&weir, "ann", "admin:*"), add_user(&weir, "bob", "read:*"));
    http_as(&ann, &weir.http, "PUT", "/config/log_level", b"fatal");
    http_as(&ann, &weir.http, "POST", "/pub?topic=t", b"x");
    http_as(&reader, &weir.http, "POST", "/topic/delete?topic=t&secret=x", b"");
    let padded = format!("/topic/pause?{}topic=t", "channel=c&x=1&".repeat(500));
    http_as(&ann, &weir.http, "POST", &padded, b"");
    http_as(&ann, &weir.admin, "DELETE", &format!("/api/v1/token?name=bob&id={reader}"), b"");
    http_as(&ann, &weir.admin, "POST", "/api/topics", br#"{"topic": "v", "channel": "c"}"#);
    http_as(&ann, &weir.lookupd_http, "POST", "/topic/create?topic=u", b"");
    amqp_as(&weir, &ann).unwrap().fill("q\x1b[2J", &[]).call(QUEUE_PURGE, &[&0u16, &"", &0u8]);
    kubemq_as(&weir, &ann).manage("delete-channel", "queues", "k");
    let text = |line: &Value| {
        ["user", "action", "outcome"].map(|key| line[key].as_str().unwrap()).join(" | ")
    };
    let audit: Vec<_> =
        lines(&weir).iter().filter(|line| line["message"] == "audit").map(text).collect();
    assert_eq!(
        audit,
        [
            "root | PUT /api/v1/user?name=ann | 200",
            "root | PUT /api/v1/user?name=bob | 200",
            "ann | PUT /config/log_level | 200",
            "bob | POST /topic/delete?topic=t | 403",
            "ann | POST /topic/pause?channel=c&topic=t | 200",
            "ann | DELETE /api/v1/token?name=bob&id=TOKEN | 404",
            "ann | create channel v c | done",
            "ann | POST /api/topics | 200",
            "ann | POST /topic/create?topic=u | 200",
            "ann | queue.purge q\x1b[2J in vhost / | done",
            "ann | delete-channel queues k | done",
        ]
    );
}

#[test]
fn the_last_words_are_json_too() {
    let mut weir =
        Weir::stopped("weir", &["--log-format=json", "--log-level=fatal", "--node-id=9999"]);
    assert!(weir.try_restart().is_err());
    assert_eq!(lines(&weir)[0]["message"], "--node-id must be 0 to 1023");
}

#[test]
fn no_secret_and_no_control_character_reaches_a_log_a_statistic_or_config() {
    let flags = ["--log-level=debug", "--amqp-user=cy:SECRET1", "--lookupd-secret=SECRET2"];
    let weir = Weir::guarded(&flags);
    let token = add_user(&weir, "ann", "admin:*");
    api(&weir, "PUT", "/user?name=ann", json!({"password": "SECRET3"}));
    let mut amqp = amqp_as(&weir, "ann:SECRET3").unwrap();
    amqp.fill("q\x1b[2J", &[]).call(QUEUE_PURGE, &[&0u16, &"", &0u8]);
    let _held = (
        nsq_as(&weir, "cy:SECRET1").subscribe("t", "c", 1),
        nsq_as(&weir, &token).subscribe("t", "c", 1),
    );
    for wrong in ["ann:SECRET4", "SECRET5:ann", "SECRET6", "weir_SECRET7"] {
        weir.connect().send_with("AUTH", wrong).fatal();
        assert!(amqp_as(&weir, wrong).is_err());
        assert!(kubemq_as(&weir, wrong).unary::<()>("QueuesInfo", ()).is_err());
        assert_eq!(http_as(wrong, &weir.admin, "POST", "/api/v1/drain", b"").status, 401);
    }
    wait_until("the failures are logged", || weir.log().matches("a login failed").count() == 16);

    let mut told = weir.log();
    for path in "/stats /stats?format=json /metrics /info /config/admin_user /config/amqp_user /config/lookupd_secret".split(' ') {
        told += &weir.get(path).body;
    }
    for path in ["/clients", "/users", "/overview", "/definitions"] {
        told += &api(&weir, "GET", path, Value::Null).body;
    }
    for secret in ["SECRET", "open-sesame", &token, "argon2", "\x1b"] {
        assert!(!told.contains(secret), "{secret:?} is in {told}");
    }
}

#[test]
fn a_complaint_about_the_config_file_does_not_quote_its_password() {
    for line in [r#"admin_user = ["root:SECRET]"#, r#"admin_user = ["SECRET"]"#] {
        let mut weir = Weir::stopped("weir", &[]);
        let file = weir.scratch.path().join("weir.toml");
        std::fs::write(&file, format!("\n{line}\n")).unwrap();
        weir.flags.push(format!("--config={}", file.display()));
        assert!(weir.try_restart().is_err());
        let log = weir.log();
        assert!(
            (log.contains("line 2") || log.contains("NAME:PASSWORD")) && !log.contains("SECRET"),
            "{log}"
        );
    }
}
