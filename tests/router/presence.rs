//! Rows, refreshes and their order.

use std::sync::Mutex;

use crate::harness::*;

#[test]
fn each_package_has_its_row_and_watchers_are_refreshed_on_every_server() {
    let (weir, servers) = (Weir::start(), [Web::rpc(), Web::rpc()]);
    let config =
        format!("{}{SQLITE}rpc_url = ['{}', '{}']", nsq(&weir), servers[0].url, servers[1].url);
    let script = r#"event_route("nsq:consumer-event", function(event)
      nsq_pua_publish(event.body)
      pres_refresh_watchers("sip:o'hara@example.test", event:json("Event-Package"), 1)
    end)"#;
    let setup = Setup::new(&config, script);
    let (mut database, _router) = (setup.database(), setup.start());
    let status = with(dialog("o'hara", "p", "offline"), "Event-Package", "presence");
    send(
        &weir,
        &[with(dialog("o'hara", "d", "early"), "Expires", "90"), status, mailbox("o'hara", "m", 2)],
    );
    all_acknowledged(&weir);
    let rows = "SELECT concat_ws(' ', username, domain, event, etag, sender, expires - received_time, priority,
        abs(received_time - unixepoch()) < 60) FROM presentity ORDER BY event";
    assert_eq!(
        database.query(rows),
        [
            "o'hara example.test dialog d sip:d 90 0 1",
            "o'hara example.test message-summary m sip:o'hara@example.test 3600 0 1",
            "o'hara example.test presence p sip:o'hara@example.test 3600 0 1",
        ]
    );
    for server in servers {
        let mut calls = server.calls();
        calls.sort();
        let call = |package| {
            format!(r#"presence.refreshWatchers ["sip:o'hara@example.test","{package}",1]"#)
        };
        assert_eq!(calls, ["dialog", "message-summary", "presence"].map(call));
    }
}

#[test]
fn a_refresh_comes_after_its_commit_and_those_of_one_presentity_are_merged() {
    let weir = Weir::start();
    let setup = Setup::new("", PUBLISH_ALL);
    let database = Mutex::new(setup.database());
    let (seen, all_seen) = std::sync::mpsc::channel();
    let sip = Web::start(move |_| {
        seen.send(database.lock().unwrap().query("SELECT body FROM presentity")).unwrap();
        done()
    });
    setup.write(
        "router.toml",
        &format!(
            "script = 'routes.lua'\nmetrics_address = '127.0.0.1:0'\n{}{SQLITE}rpc_url = '{}'",
            nsq(&weir),
            sip.url
        ),
    );
    send(&weir, &(1..=1000).map(|n| mailbox("ann", &n.to_string(), n)).collect::<Vec<_>>());
    let router = setup.start();
    all_acknowledged(&weir);
    let seen: Vec<_> = all_seen.try_iter().collect();
    assert!(seen.iter().all(|rows| rows.len() == 1));
    assert_eq!(seen.last().unwrap()[0], "Messages-Waiting: yes\r\nVoice-Message: 1000/0 (0/0)\r\n");
    assert!(seen.len() < 200 && router.count("presence_commits_total") < 200, "{}", seen.len());
}

#[test]
fn an_update_that_is_retried_does_not_overwrite_a_later_one() {
    // OpenSIPS's table has no place for a stamp, so there the router's memory has to do.
    for columns in ["sender TEXT, ruid TEXT UNIQUE", "extra_hdrs BLOB, sender TEXT"] {
        let weir = Weir::start();
        let script = r#"event_route("nsq:consumer-event", function(event)
          if event:json("Slow") and event.attempts == 1 then return requeue(0.1) end
          nsq_pua_publish(event.body)
        end)"#;
        let setup = Setup::new(&format!("{}{SQLITE}", nsq(&weir)), script);
        let (mut database, _router) = (setup.database_with(columns), setup.start());
        let slow = |message| with(message, "Slow", true);
        send(
            &weir,
            &[
                slow(dialog("ann", "1", "early")),
                dialog("ann", "1", "confirmed"),
                slow(dialog("bob", "2", "terminated")),
                dialog("bob", "2", "early"),
                slow(mailbox("ann", "a", 1)),
                mailbox("ann", "b", 2),
                dialog("cy", "3", "confirmed"),
                slow(with(dialog("cy", "4", "early"), "Flush-Level", 1)),
                dialog("cy", "4", "confirmed"),
            ],
        );
        all_acknowledged(&weir);
        assert_eq!(database.dialogs(), ["ann 1 confirmed", "bob 2 terminated", "cy 4 confirmed"]);
        assert_eq!(database.query("SELECT etag FROM presentity WHERE event != 'dialog'"), ["b"]);
    }
}

#[test]
fn two_routers_on_one_channel_keep_the_order_and_revive_nothing() {
    let weir = Weir::start();
    let config = nsq(&weir).replace("max_in_flight = 100", "max_in_flight = 2");
    let setup = Setup::new(&format!("{config}{SQLITE}"), PUBLISH_ALL);
    let (mut database, routers) = (setup.database(), [setup.start(), setup.start()]);
    wait_until("both are there", || weir.channel_stats("in", "router")["client_count"] == 2);
    let (mut messages, mut expected) = (Vec::new(), Vec::new());
    for user in (100..300).map(|n| n.to_string()) {
        messages
            .extend(["early", "terminated", "early"].map(|state| dialog(&user, "ended", state)));
        messages.extend(
            ["trying", "proceeding", "early", "confirmed"]
                .map(|state| dialog(&user, "live", state)),
        );
        expected.extend([format!("{user} ended terminated"), format!("{user} live confirmed")]);
    }
    send(&weir, &messages);
    all_acknowledged(&weir);
    assert_eq!(database.dialogs(), expected);
    assert!(routers.iter().all(|router| router.count("presence_rows_total") > 0));
}

#[test]
fn a_flush_reaches_only_the_users_own_dialogs() {
    let weir = Weir::start();
    let setup = Setup::new(&format!("{}{SQLITE}", nsq(&weir)), PUBLISH_ALL);
    let (mut database, _router) = (setup.database(), setup.start());
    let ended = dialog("ann", "0", "terminated");
    send(
        &weir,
        &[ended, dialog("ann", "1", "early"), dialog("bob", "2", "early"), mailbox("ann", "m", 1)],
    );
    all_acknowledged(&weir);
    send(&weir, &[with(dialog("ann", "3", "confirmed"), "Flush-Level", 4)]);
    all_acknowledged(&weir);
    assert_eq!(database.dialogs(), ["ann 0 terminated", "ann 3 confirmed", "bob 2 early"]);
    assert_eq!(database.query("SELECT count(*) FROM presentity"), ["4"]);
}

#[test]
fn opensips_has_its_own_call_and_a_refusal_uses_attempts() {
    let refusal =
        json!({"jsonrpc": "2.0", "id": 1, "error": {"code": 500, "message": "Internal error"}});
    let sip = Web::start(
        move |call| if call.contains("bob") { (200, refusal.to_string()) } else { done() },
    );
    let weir = Weir::start();
    let config = format!(
        "{}max_attempts = 2\n{SQLITE}sip_server = 'OpenSIPS'\nrpc_url = '{}'",
        nsq(&weir),
        sip.url
    );
    let setup = Setup::new(&config, PUBLISH_ALL);
    let (_database, _router) = (setup.database_with("extra_hdrs BLOB, sender TEXT"), setup.start());
    send(&weir, &[dialog("ann", "1", "early")]);
    all_acknowledged(&weir);
    let call = r#"refresh_watchers {"event":"dialog","presentity_uri":"sip:ann@example.test","refresh_type":1}"#;
    assert_eq!(sip.calls(), [call]);

    send(&weir, &[dialog("ann", &"x".repeat(65), "early"), dialog("bob", "2", "early")]);
    let mut letters = dead_letters(&weir, 2);
    letters.sort_by_key(|letter| letter["attempts"].as_u64());
    assert!(
        letters[0]["reason"].to_string().contains("Call-ID is longer")
            && letters[0]["attempts"] == 1
    );
    assert!(
        letters[1]["reason"].to_string().contains("500 Internal error")
            && letters[1]["attempts"] == 2
    );
}
