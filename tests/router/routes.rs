//! Which route runs, and what a script can do.

use std::sync::Barrier;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn the_most_specific_route_that_is_defined_runs() {
    let names =
        ["-call-state-7", "-call-state", "-event-category-event-name", "-event-category", ""];
    for first in 0..names.len() {
        let define = |name| format!("event_route('nsq:consumer-event{name}', function() end)\n");
        let setup = Setup::new("[nsq]", &names[first..].iter().map(define).collect::<String>());
        let report =
            setup.dry_run(r#"{"Event-Category": " Call_State ", "Event-Name": 7}"#).succeeds();
        assert_eq!(report, format!("payload 1\n  route: nsq:consumer-event{}\n", names[first]));
    }
}

#[test]
fn each_subscription_has_its_own_keys_and_nodes_are_found_by_lookupd() {
    let weir = Weir::start();
    let (host, port) = weir.lookupd_http.split_once(':').unwrap();
    let config = format!(
        "[nsq]\nlookupd_address = '{host}'\nlookupd_port = {port}\nconsumer_event_subkey = 'sub'\n\
         topic_channel = ['a:x', {{ topic = 'b', channel = 'y', consumer_event_key = 'kind' }}]"
    );
    let script = r#"
        local function tell(name)
          return function(e) publish("out", table.concat({name, e.source, e.topic, e.channel, e.attempts, #e.id}, " ")) end
        end
        event_route("nsq:consumer-event-one-z", tell("one"))
        event_route("NSQ:consumer_event-Two-z", tell("two"))"#;
    for topic in ["a", "b"] {
        weir.publish(
            topic,
            "\u{feff}{\"Event-Category\": \"one\", \"kind\": \"two\", \"sub\": \"z\"}",
        );
    }
    let _router = Setup::new(&config, script).start();
    let mut told = take(&weir, "out", 2);
    told.sort();
    assert_eq!(told, ["one a:x a x 1 16", "two b:y b y 1 16"]);
}

#[test]
fn a_message_with_no_route_is_counted_and_acknowledged() {
    let weir = Weir::start();
    let router =
        Setup::new(&nsq(&weir), "event_route('nsq:consumer-event-a', function() end)").start();
    send(&weir, &[json!({"Event-Category": "a"}), json!({"Event-Category": "b"}), json!([1])]);
    all_acknowledged(&weir);
    assert_eq!(router.count(r#"unrouted_total{source="in:router"}"#), 2);
    assert_eq!(
        router.count(r#"events_total{route="nsq:consumer-event-a",outcome="succeeded"}"#),
        1
    );
    assert_eq!(router.count("received_total"), 3);
}

#[test]
fn a_script_can_make_requests_and_call_the_sip_server() {
    let (weir, sip, web) =
        (Weir::start(), Web::rpc(), Web::start(|body| (201, format!("[{body}]"))));
    let script = format!(
        r#"event_route("nsq:consumer-event", function(event)
          local reply = http_request("{}", {{body = json_encode({{n = event:json("a.b[1]")}}), headers = {{["X-Key"] = "k"}}}})
          local result = rpc("raise_event", {{event = "E_X", params = {{1, "two"}}}})
          publish("out", table.concat({{reply.status, reply.headers.connection, json_decode(reply.body)[1].n,
            tostring(result.up), tostring(event:json("missing"))}}, " "))
        end)"#,
        web.url
    );
    let _router =
        Setup::new(&format!("{}[presence]\nrpc_url = '{}'", nsq(&weir), sip.url), &script).start();
    send(&weir, &[json!({"a": {"b": [0, "x\"y"]}})]);
    assert_eq!(take(&weir, "out", 1), ["201 close x\"y true nil"]);
    let head = &web.requests()[0].0;
    assert!(head.starts_with("POST /RPC") && head.contains("x-key: k"), "{head}");
    assert_eq!(sip.calls(), [r#"raise_event {"event":"E_X","params":[1,"two"]}"#]);
}

#[test]
fn as_many_routes_wait_at_once_as_there_are_workers() {
    let together = Barrier::new(3);
    let web = Web::start(move |_| {
        together.wait();
        done()
    });
    let script = format!(
        r#"local waiting = 0
        event_route("nsq:consumer-event", function(event)
          waiting = waiting + 1
          publish("out", waiting .. " " .. event.body)
          http_request("{}")
          waiting = waiting - 1
        end)"#,
        web.url
    );
    let weir = Weir::start();
    let _router = Setup::new(&format!("{}consumer_workers = 3", nsq(&weir)), &script).start();
    send(&weir, &(1..=9).collect::<Vec<_>>());
    let told = take(&weir, "out", 9);
    assert_eq!(told.iter().map(|line| &line[..1]).max(), Some("3"));
    assert_eq!(told.iter().map(|line| line[2..].parse::<u32>().unwrap()).sum::<u32>(), 45);
}

#[test]
fn sighup_reloads_the_script_unless_it_is_broken() {
    let weir = Weir::start();
    let script = |word| {
        format!(
            "event_route('nsq:mod-init', function() word = '{word}' end)
             event_route('nsq:consumer-event', function() publish('out', word) end)"
        )
    };
    let setup = Setup::new(&nsq(&weir), &script("old"));
    let (mut router, mut out) = (setup.start(), weir.subscribe("out", "test", 1));
    for (text, logged, word) in [
        (format!("{}\nerror('no')", script("broken")), "routes.lua:3: no", "old"),
        ("while true do end".into(), "script_time_limit", "old"),
        (String::new(), "the new one has no route for \"in:router\"", "old"),
        (script("new"), "reloaded", "new"),
    ] {
        setup.write("routes.lua", &text);
        router.process.signal(Signal::HUP);
        router.logs(logged);
        send(&weir, &["{}"]);
        assert_eq!(out.consume(1), [word]);
    }
    router.reaches("events_total", 4);
    assert_eq!(router.count("failed_reloads_total"), 3);
}

#[test]
fn a_route_is_stopped_at_its_limits() {
    let never = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let wait = format!("http_request('http://{}')", never.local_addr().unwrap());
    let weir = Weir::start();
    let (mut letters, mut out) =
        (weir.subscribe("in.router.dead", "test", 1), weir.subscribe("out", "test", 1));
    for (limit, code) in [
        ("script_time_limit", "while true do end"),
        ("script_time_limit", "while true do pcall(function() while true do end end) end"),
        (
            "script_time_limit",
            "xpcall(function() while true do end end, function() while true do end end)",
        ),
        ("script_time_limit", "table.sort({1, 2}, function() while true do end end)"),
        (
            "routes.lua:1: it ran for longer",
            "local _ = ('a'):rep(5000):match('(.*)a(.*)a(.*)a(.*)b')",
        ),
        ("script_time_limit", "local _ = ('a'):rep(80):find(('a?'):rep(80) .. 'b')"),
        ("script_time_limit", "local _ = ('('):rep(500000):gsub('%b()', '')"),
        ("script_time_limit", "for _ in ('x ' .. ('a'):rep(5000)):gmatch('%w-%w-%w-%w- ') do end"),
        ("script_time_limit", "while true do string.rep('', math.maxinteger) end"),
        ("10,000,000 values", "table.move({}, 1, 1 << 60, 1)"),
        ("routes.lua:1: bad argument #1 to 'match'", "string.match(nil, 'a')"),
        ("script_memory_limit", "local t = {} for i = 1, 60 do t = {t, t} end json_encode(t)"),
        ("100 levels deep", "local t = {} for i = 1, 15000 do t = {t} end json_encode(t)"),
        ("script_memory_limit", "local text = 'x' while true do text = text .. text end"),
        (
            "script_memory_limit",
            "local text = ('x'):rep(100000) while true do publish('t', text) end",
        ),
        ("route_timeout", &wait),
        ("not available", "setmetatable({}, {__gc = print})"),
        ("not available", "setmetatable({}, {__close = print})"),
        (
            "caught routes.lua:1: NSQ takes no empty",
            "error('caught ' .. select(2, pcall(publish, 't', '')))",
        ),
        ("field 'execute'", "os.execute('true')"),
        ("global 'io'", "io.open('x')"),
    ] {
        let limits =
            "script_time_limit = '200ms'\nscript_memory_limit = '2MiB'\nroute_timeout = 100";
        let script = format!(
            "event_route('nsq:consumer-event', function(e) if e.body == '1' then {code} end publish('out', 'ok') end)"
        );
        let _router =
            Setup::new(&format!("{limits}\n{}max_attempts = 1", nsq(&weir)), &script).start();
        send(&weir, &[1, 2]);
        let reason = &letters.consume(1)[0];
        assert!(reason.contains(limit), "{code}: {reason}");
        assert_eq!(out.consume(1), ["ok"]);
        all_acknowledged(&weir);
    }
}

#[test]
fn patterns_give_what_lua_gives() {
    let script = r#"event_route("nsq:consumer-event", function(event)
      local words = {}
      for word in string.gmatch("one two ^x", "^?%a+", 2) do words[#words + 1] = word end
      publish("out", table.concat({("sip:ann@host"):match("^sip:(.-)@"), ("a.b"):find(".", -2, true),
        tostring(("abc"):find("", 9)), table.concat(words, ","), ("ab"):rep(2, "-"),
        string.gsub(1221, "2", function() return "x" end, 1)}, " "))
    end)"#;
    let report = Setup::new("[nsq]", script).dry_run("{}").succeeds();
    assert!(report.ends_with("out: ann 2 nil ne,two,^x ab-ab 1x21 1\n"), "{report}");
}

#[test]
fn a_script_that_leaks_is_started_afresh() {
    let weir = Weir::start();
    let script = "kept = {} event_route('nsq:consumer-event', function() kept[#kept + 1] = ('x'):rep(20000) end)";
    let router =
        Setup::new(&format!("script_memory_limit = '1MiB'\n{}", nsq(&weir)), script).start();
    send(&weir, &["{}"; 200]);
    all_acknowledged(&weir);
    assert!(router.log().contains("starting it afresh"));
    assert_eq!(router.count("dead_letters_total"), 0);
}

#[test]
fn a_value_cannot_start_a_log_line_of_its_own() {
    let weir = Weir::start();
    let script = "event_route('nsq:consumer-event', function(e) xlog('L_WARN', e:json('v')) error(e:json('v')) end)";
    let router = Setup::new(&format!("{}max_attempts = 2", nsq(&weir)), script).start();
    send(&weir, &[json!({"v": "a\r\nforged\u{1b}[2J"})]);
    router.logs("moved to topic");
    assert!(router.log().contains(r"WARN a\r\nforged\u{1b}[2J"));
    assert!(!router.log().contains("\nforged") && !router.log().contains('\u{1b}'));
}
