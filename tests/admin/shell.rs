//! What the commands print.

use serde_json::{Value, json};

use crate::support::{Weir, start, wait_until};

fn words(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn a_channel_is_listed_inspected_paused_and_purged() {
    let weir = Weir::start();
    weir.api("POST channel?topic=t&channel=c", "");
    assert_eq!(weir.operate("pause t c").succeeds(), "");
    let table = weir.operate("list channels").succeeds();
    assert_eq!(words(&table)[1], ["t", "c", "0", "0", "0", "0", "-", "0", "0", "yes"]);
    weir.operate("unpause t c").succeeds();
    weir.operate("policy set p --topic t --ttl 90m").succeeds();
    weir.publish("t", "x");

    let sheet = weir.operate("inspect t c").succeeds();
    for line in [&["depth", "1"][..], &["policies", "p"], &["rules", "ttl", "1h30m"]] {
        assert!(words(&sheet).iter().any(|found| found == line), "{sheet}");
    }
    let list: Value = serde_json::from_str(&weir.operate("list --json").succeeds()).unwrap();
    assert_eq!(json!([list[0]["name"], list[0]["depth"]]), json!(["t", 1]));
    assert_eq!(weir.operate("purge t c --json").succeeds(), "{\"purged\":1}\n");
    weir.operate("inspect u").fails_with("there is no topic \"u\"");
    for kind in ["stores", "subjects", "clients", "exchanges", "bindings", "policies", "vhosts"] {
        assert!(!weir.operate(&format!("list {kind}")).succeeds().is_empty());
    }
}

#[test]
fn no_table_or_error_holds_a_control_character() {
    let weir = Weir::start();
    let _worker =
        weir.connect().identify(r#"{"client_id":"\u001b[2J\u009b"}"#).subscribe("t", "c", 0);
    weir.api("POST channel?topic=%1B%5B2J&channel=default", "");
    weir.publish("t", b"\x1b[2J\x07\r\x9b");
    for command in
        ["list", "list channels", "list clients", "inspect t c", "peek t c", "top --count 1"]
    {
        let text = weir.operate(command).succeeds();
        assert!(
            text.contains(r"\u001b[2J") && !text.replace('\n', "").contains(char::is_control),
            "{text:?}"
        );
    }
    assert!(!weir.operate("inspect \x1b").exits_with(1).read("stderr").contains('\x1b'));
}

#[test]
fn top_shows_rates_and_outlasts_a_restart() {
    let mut weir = Weir::start();
    weir.api("POST channel?topic=idle&channel=c", "");
    let mut top = weir.operate("top --json --interval 50ms --sort in");
    wait_until("a rate is shown", || {
        weir.publish("busy", "x");
        let reports = top.read("stdout");
        let mut reports =
            reports.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        reports.any(|report| {
            report["channels"][0]["topic"] == "busy"
                && report["channels"][0]["in_rate"].as_u64() > Some(0)
        })
    });
    weir.kill();
    wait_until("it is missed", || top.read("stderr").contains("cannot reach"));
    let shown = top.read("stdout").len();
    weir.restart();
    wait_until("it is back", || top.read("stdout").len() > shown);
    top.stops();
}

#[test]
fn the_wrong_port_is_named_as_such() {
    let weir = Weir::start();
    for address in [&weir.http, &weir.tcp] {
        start(&format!("weir list --address {address}"))
            .fails_with("does not answer as Weir's admin port");
    }
}

#[test]
fn every_shell_completes_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            start(&format!("weir completions {shell}")).succeeds().contains("dead-letter-exchange")
        );
    }
}
