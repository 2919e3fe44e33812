//! Mistakes in the config and the script.

use crate::harness::*;

#[test]
fn a_mistake_in_the_config_is_named_with_its_line_and_no_password() {
    let amqp = |text: &str| format!("[rabbitmq_consumer]\nconnection_id = '{text}'");
    for (config, complaint) in [
        ("".into(), "1: there is nothing to read; add [nsq]"),
        ("[nsqd]".into(), "3: unknown key \"nsqd\" in the top of the file; the keys there are"),
        ("[nsq]\nmax_inflight = 1".into(), "4: unknown key \"max_inflight\" in [nsq]"),
        (
            "[nsq]\ndb_url = 'mysql://a:sesame@h/d'".into(),
            "4: unknown key \"db_url\" in [nsq]; move it to [presence]",
        ),
        (
            "[nsq]\nconsumer_workers = 0".into(),
            "4: consumer_workers: give a whole number from 1 to 1024",
        ),
        ("[nsq]\nconsumer_use_nsqd = 2".into(), "4: consumer_use_nsqd: give 1 or 0"),
        ("[nsq]\nack = true".into(), "4: ack: give \"after\" or \"immediately\""),
        (
            "[nsq]\ntopic_channel = [\n'a:b',\n'c']".into(),
            "6: topic_channel: write \"TOPIC:CHANNEL\"",
        ),
        ("[nsq]\ntopic_channel = 'a b:c'".into(), "4: topic_channel: \"a b\" is not a topic name"),
        (
            "[nsq]\ntopic_channel = ['a:b', 'a:b']".into(),
            "4: topic_channel: \"a:b\" is listed twice",
        ),
        (
            "[nsq]\nconsumer_event_subkey = 'a'\nconsumer_event_sub_key = 'b'".into(),
            "4: consumer_event_subkey: consumer_event_sub_key is the same",
        ),
        (
            "[nsq]\nconsumer_opt = 'auth_secret=sesame'".into(),
            "4: consumer_opt: write \"key,value\"",
        ),
        ("[presence]\ndb_url = mysql://a:sesame@h/d".into(), "4: "),
        ("[presence]\ndb_url = 'oracle://a:sesame@h/d'".into(), "4: db_url: give sqlite:///PATH"),
        ("[presence]\nrpc_url = 'a:sesame@h'".into(), "4: rpc_url: give a URL"),
        ("[presence]\npublish_url = 'sips:a:sesame@h'".into(), "4: publish_url: give sip:"),
        ("[presence]\npresentity_table = 'a; b'".into(), "4: presentity_table: give TABLE"),
        ("[rabbitmq_consumer]".into(), "3: add connection_id"),
        (amqp("uri = amqp://a:sesame@h; queue = q"), "4: connection_id: add \"event = ...;\""),
        (
            amqp("uri = http://a:sesame@h; queue = q; event = E"),
            "4: connection_id: uri must be amqp[s]://",
        ),
        (
            amqp("uri = amqp://a:x;sesame;y@h; queue = q; event = E"),
            "4: connection_id: field 2 (unknown)",
        ),
        (
            amqp("uri = amqp://h; queue = q; event = E; durable"),
            "4: connection_id: field 4 (\"durable\")",
        ),
        (
            amqp("uri = amqp://h; queue = q; event = E; heartbeat = x"),
            "4: connection_id: heartbeat: give",
        ),
        (
            amqp("uri = amqps://h; queue = q; event = E; tls_domain = d"),
            "4: connection_id: add a section [tls_domain.d]",
        ),
    ] {
        let log = Setup::new(&config, "").dry_run("").exits_with(1).read("stderr");
        assert!(
            log.contains(&format!("/router.toml:{complaint}")) && !log.contains("sesame"),
            "{config}\n{log}"
        );
    }
}

#[test]
fn a_mistake_in_the_script_is_named_with_its_line() {
    for (script, complaint) in [
        ("\nif then", "2: unexpected symbol near 'then'; correct the script"),
        ("\n\nevent_rout('a', print)", "3: attempt to call a nil value (global 'event_rout')"),
        ("event_route('a')", "1: write event_route(\"NAME\", function(event) ... end)"),
        ("event_route('a', print)\nevent_route('a', print)", "2: the route \"a\" is defined twice"),
        ("\npublish('a', 'b')", "2: publish works only in a route"),
        ("\nhttp_request('http://127.0.0.1:1')", "2: http_request works only in a route"),
    ] {
        Setup::new("[nsq]", script).dry_run("").fails_with(&format!("/routes.lua:{complaint}"));
    }
}

#[test]
fn files_work_as_people_save_them() {
    let setup = Setup::new(
        "",
        "\u{feff}-- note\r\nevent_route('nsq:consumer-event-a', function() end)\r\n",
    );
    setup.write("router.toml", "\u{feff}Script = ' routes.lua '\r\n\r\n[NSQ]\r\nMax-In-Flight = '5'\r\nconsumer_use_nsqd = 'True'\r\n");
    let report = setup.dry_run("\u{feff}{\r\n\"Event-Category\": \"A\"\r\n}\r\n").succeeds();
    assert_eq!(report, "payload 1\n  route: nsq:consumer-event-a\n");
}

#[test]
fn a_database_file_that_cannot_be_used_stops_the_start() {
    let weir = Weir::start();
    let setup =
        Setup::new(&format!("{}{SQLITE}presentity_table = 'lamps'", nsq(&weir)), PUBLISH_ALL);
    start(&setup.command()).fails_with("k.db: unable to open database file");
    let _database = setup.database();
    start(&setup.command()).fails_with("no such table: lamps");
}
