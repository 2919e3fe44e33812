use crate::support::{Weir, http};
use crate::{Admin, with_header};

#[test]
fn every_page_is_the_one_document_under_a_strict_policy() {
    let weir = Weir::start();
    for path in ["/", "/topics/a%3Cb/c", "/nodes/host:4151", "/counter", "/lookup"] {
        let page = http(&weir.admin, "GET", path, b"");
        assert!(page.status == 200 && page.body.contains("static/app.js"), "{path}");
        let policy = page.header("Content-Security-Policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
    for path in ["/nowhere", "/static/../Cargo.toml", "/static/tsconfig.json", "/api/nowhere"] {
        assert_eq!(http(&weir.admin, "GET", path, b"").error(), "404 NOT_FOUND", "{path}");
    }
    assert!(http(&weir.admin, "GET", "/static/vendor/LICENSE-preact", b"").body.contains("MIT"));
}

#[test]
fn a_file_that_the_browser_has_is_not_sent_again() {
    let weir = Weir::start();
    let first = http(&weir.admin, "GET", "/static/app.js", b"");
    assert_eq!(first.header("Content-Type"), Some("text/javascript; charset=utf-8"));
    let tag = format!("If-None-Match: {}", first.header("ETag").unwrap());
    assert_eq!(with_header(&weir.admin, "GET /static/app.js", &tag, "").status, 304);
    assert_eq!(with_header(&weir.admin, "GET /static/icon.svg", &tag, "").status, 200);
}

#[test]
fn a_base_path_holds_everything() {
    let weir = Weir::start();
    let admin = Admin::start(&format!("nsqadmin -nsqd-http-address {} -base-path ops/", weir.http));
    assert!(admin.call("GET", "/ops", "").body.contains(r#"<base href="/ops/""#));
    assert_eq!(admin.call("GET", "/ops/ping", "").body, "OK");
    assert_eq!(admin.get("/ops/api/topics")["message"], "");
    for path in ["/api/topics", "/opsx/ping", "/"] {
        assert_eq!(admin.call("GET", path, "").status, 404, "{path}");
    }
}
