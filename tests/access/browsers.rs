//! What a web page can make a browser send, and how the browser's user logs in.

use serde_json::{Value, json};

use crate::support::{Reply, Weir};
use crate::{add_user, api};

fn send(address: &str, line: &str, headers: &[&str], body: &str) -> Reply {
    let host = if headers.iter().any(|h| h.starts_with("Host")) {
        String::new()
    } else {
        format!("Host: {address}\r\n")
    };
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let length = body.len();
    let request = format!(
        "{line} HTTP/1.1\r\n{host}{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    );
    Reply::to(address, request.as_bytes())
}

#[test]
fn every_port_refuses_a_foreign_origin_and_a_foreign_host() {
    let flags = ["--allow-host=Weir.Example"];
    let (weir, nsqd, lookupd) = (Weir::with(&flags), Weir::nsqd(&flags), Weir::lookupd(&flags));
    let create = "POST /topic/create?topic=t";
    for (port, change) in [
        (&weir.http, create),
        (&weir.lookupd_http, create),
        (&weir.admin, "POST /api/v1/topic?topic=t"),
        (&nsqd.http, create),
        (&lookupd.http, create),
    ] {
        let ip = port.split(':').next().unwrap();
        for origin in [
            "http://evil.example",
            "null",
            "",
            &format!("http://{ip}:1"),
            &format!("http://{port}.evil.example"),
        ] {
            let origin = &[&*format!("Origin: {origin}")];
            assert_eq!(send(port, change, origin, "").error(), "403 FOREIGN_ORIGIN", "{origin:?}");
            assert_eq!(send(port, "GET /ping", origin, "").status, 200);
        }
        for host in ["evil.example", "localhost.evil.example:80", "127.0.0.1.evil.example", "a b"] {
            let headers = [&*format!("Host: {host}"), &format!("Origin: http://{host}")];
            for line in [change, "GET /info"] {
                assert_eq!(send(port, line, &headers, "").error(), "403 FOREIGN_HOST", "{host}");
            }
        }
        for own in [
            &format!("Origin: http://{port}"),
            "Origin: https://weir.example",
            "Host: LOCALHOST:1",
            "Host: [::1]:1",
            "Host: weir.example",
        ] {
            assert_eq!(send(port, change, &[own], "").status, 200, "{own}");
        }
    }
}

#[test]
fn a_cookie_lasts_until_logging_out_or_the_users_end() {
    let weir = Weir::guarded(&[]);
    let session = |method: &str, headers: &[&str], body: Value| {
        send(&weir.admin, &format!("{method} /api/v1/session"), headers, &body.to_string())
    };
    let log_in = |body: Value| {
        let reply = session("POST", &[], body);
        let (cookie, attributes) = reply.header("Set-Cookie").unwrap().split_once(';').unwrap();
        assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"));
        format!("Cookie: other=1; {cookie}")
    };
    assert_eq!(session("POST", &[], json!({"user": "root", "password": "no"})).status, 401);
    assert_eq!(session("POST", &[], json!({"user": "root"})).status, 400);
    let root = log_in(json!({"user": "root", "password": "open-sesame"}));
    let ann = log_in(json!({"token": add_user(&weir, "ann", "read:*")}));
    assert_eq!(session("GET", &[&ann], Value::Null).json()["user"], "ann");
    let create =
        |headers: &[&str]| send(&weir.admin, "POST /api/v1/topic?topic=t", headers, "").status;
    assert_eq!(
        [create(&[&root]), create(&[&ann]), create(&[&root, "Origin: http://evil.example"])],
        [200, 403, 403]
    );

    session("DELETE", &[&root], Value::Null);
    api(&weir, "DELETE", "/user?name=ann", Value::Null);
    assert_eq!([create(&[&root]), create(&[&ann])], [401, 401]);
    // Of root:open-sesame.
    assert_eq!(create(&["Authorization: basic cm9vdDpvcGVuLXNlc2FtZQ=="]), 200);
}
