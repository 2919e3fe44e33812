//! `--dry-run`.

use std::fs;

use crate::harness::*;

#[test]
fn the_example_shows_the_route_row_and_body_of_each_payload() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/router");
    let payloads = fs::read_dir(format!("{example}/payloads")).unwrap();
    let input: Vec<u8> =
        payloads.flat_map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    let report =
        start_with_input(&format!("weir route --config {example}/router.toml --dry-run"), &input)
            .succeeds();
    assert_eq!(report.matches("  route: nsq:consumer-event-presence-update\n").count(), 5);
    for line in [
        r#"  row: username="1001" domain="example.test" event="dialog" etag="4f1c2a@pbx.example.test""#,
        "    <state>early</state>",
        "<rpid:on-the-phone/>",
        "    Voice-Message: 2/5 (1/0)",
        r#"  refresh: presence.refreshWatchers ["sip:1001@example.test","message-summary",1]"#,
    ] {
        assert!(report.contains(line), "{line}\n{report}");
    }
}

#[test]
fn it_touches_nothing_and_says_what_would_fail() {
    let web = Web::rpc();
    let config = format!(
        "[nsq]\n[rabbitmq_consumer]\nconnection_id = 'uri = amqp://; queue = q; event = E_Q'\n{SQLITE}rpc_url = '{}'",
        web.url
    );
    let script = format!(
        "event_route('E_Q', function(event)
           if event.body ~= 'plain words' then return nsq_pua_publish(event.body) end
           rpc('reload', {{1}}) http_request('{}?key=1') publish('audit', event.body)
         end)",
        web.url
    );
    let setup = Setup::new(&config, &script);
    let input = b"plain words\n\n{\"Event-Name\": \"query\"} {\"Event-Name\": \"update\"}";
    let mut run = start_with_input(&format!("{} --dry-run --source E_Q", setup.command()), input);
    run.fails_with("1 of 3 payloads would fail");
    let expected = format!(
        "payload 1\n  route: E_Q\n  call, not made: rpc reload [1]\n  call, not made: GET {}\n  \
         publish to audit: plain words\npayload 2\n  route: E_Q\npayload 3\n  route: E_Q\n  \
         dead letter: invalid presence update: it has no Event-Package\n",
        web.url
    );
    assert_eq!(run.read("stdout"), expected);
    assert!(web.requests().is_empty());
    assert_eq!(fs::read_dir(&setup.0).unwrap().count(), 2);
}
