//! Every protocol and endpoint, tried as an anonymous, a read-only and a full user.

use std::io::Read;

use serde_json::json;

use crate::amqp::{self, Closed};
use crate::kubemq::{self, *};
use crate::support::{Conn, Frame, Weir, http_as, sized};
use crate::{add_user, amqp_as, kubemq_as, nsq_as};

/// The least that is let through.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Who {
    Anyone,
    Reader,
    Full,
}
use Who::*;

/// Says whether it was let through, given a secret. Any other failure is a panic.
type Attempt = Box<dyn Fn(&Weir, &str) -> bool>;
type Row = (String, Who, Attempt);

/// Each line is who may, a method, a path and perhaps a body.
const NSQ_HTTP: &str = "
    Anyone GET /ping
    Anyone GET /health/live
    Anyone GET /health/ready
    Reader GET /info
    Reader GET /stats
    Reader GET /metrics
    Reader GET /config/log_level
    Full PUT /config/log_level info
    Full POST /pub?topic=t x
    Full POST /mpub?topic=t x
    Full POST /topic/create?topic=u
    Full POST /channel/create?topic=u&channel=c
    Full POST /channel/pause?topic=u&channel=c
    Full POST /channel/unpause?topic=u&channel=c
    Full POST /channel/empty?topic=u&channel=c
    Full POST /channel/delete?topic=u&channel=c
    Full POST /topic/pause?topic=u
    Full POST /topic/unpause?topic=u
    Full POST /topic/empty?topic=u
    Full POST /topic/delete?topic=u";

const LOOKUPD_HTTP: &str = "
    Anyone GET /ping
    Anyone GET /health/live
    Anyone GET /health/ready
    Reader GET /info
    Reader GET /lookup?topic=t
    Reader GET /topics
    Reader GET /channels?topic=t
    Reader GET /nodes
    Reader GET /debug
    Full POST /topic/create?topic=v
    Full POST /channel/create?topic=v&channel=c
    Full POST /channel/delete?topic=v&channel=c
    Full POST /topic/tombstone?topic=v&node=n:1
    Full POST /topic/delete?topic=v";

/// What follows `!` is refused for another reason once it is let through.
const ADMIN: &str = r#"
    Anyone GET /ping
    Anyone GET /health/live
    Anyone GET /health/ready
    Reader GET /metrics
    Reader GET /api/v1/session
    Anyone DELETE /api/v1/session
    Anyone GET /
    Anyone GET /topics
    Reader GET /api/topics
    Reader GET /api/topics/t
    Reader GET /api/nodes
    Reader GET /api/counter
    Full POST /api/topics {"topic":"y"}
    Full POST /api/topics/y {"action":"pause"}
    Full DELETE /api/topics/y
    Reader GET /api/v1/watch/summary
    Reader GET /api/v1/watch/topics
    Reader GET /api/v1/watch/channels
    Reader GET /api/v1/watch/nodes
    Reader GET /api/v1/watch/readings
    Reader GET /api/v1/watch/history
    Reader GET /api/v1/overview
    Reader GET /api/v1/drain
    Full POST /api/v1/drain
    Full DELETE /api/v1/drain
    Reader GET /api/v1/topics
    Reader GET /api/v1/topic?topic=t
    Reader GET /api/v1/channels
    Reader GET /api/v1/channel?topic=t&channel=c
    Reader GET /api/v1/messages?topic=t&channel=c
    Full POST /api/v1/topic?topic=w
    Full POST /api/v1/channel?topic=w&channel=default
    Full POST /api/v1/messages?topic=w {"body":"x"}
    Full POST /api/v1/pause?topic=w
    Full POST /api/v1/unpause?topic=w
    Full POST !/api/v1/bury?topic=w&channel=default&offsets=0
    Full POST /api/v1/discard?topic=w&channel=default&offsets=0
    Full POST !/api/v1/redrive?topic=w&channel=none
    Full POST !/api/v1/rewind?topic=w&channel=none&offset=0
    Full POST /api/v1/purge?topic=w
    Full PUT /api/v1/policy?name=p {"topic":"w","max_length":9}
    Reader GET /api/v1/policies
    Reader GET /api/v1/policy?name=p
    Full DELETE /api/v1/policy?name=p
    Reader GET /api/v1/namespaces
    Full POST /api/v1/namespace?namespace=n
    Full DELETE /api/v1/namespace?namespace=n
    Reader GET /api/v1/exchanges
    Full POST /api/v1/exchange?exchange=e {"kind":"fanout"}
    Full POST /api/v1/binding {"source":"e","destination":"w","destination_kind":"queue"}
    Reader GET /api/v1/bindings
    Full DELETE /api/v1/binding {"source":"e","destination":"w","destination_kind":"queue"}
    Full DELETE /api/v1/exchange?exchange=e
    Full DELETE /api/v1/channel?topic=w&channel=default
    Full DELETE /api/v1/topic?topic=w
    Reader GET /api/v1/subjects
    Reader GET /api/v1/clients
    Reader GET !/api/v1/client?id=0
    Full DELETE !/api/v1/client?id=0
    Reader GET /api/v1/definitions
    Full POST /api/v1/definitions {"weir_definitions":1}
    Full POST /api/v1/backup
    Full GET !/api/v1/backup?id=0&file=0
    Full DELETE /api/v1/backup?id=0
    Full PUT /api/v1/user?name=new {}
    Full GET /api/v1/users
    Full GET /api/v1/user?name=new
    Full POST /api/v1/token?name=new
    Full DELETE !/api/v1/token?name=new&id=none
    Full DELETE /api/v1/user?name=new"#;

fn http_rows(table: &'static str, port: fn(&Weir) -> &str) -> impl Iterator<Item = Row> {
    table.trim().lines().map(move |line| {
        let words: Vec<_> = line.split_whitespace().chain([""]).collect();
        let who = [Anyone, Reader, Full].into_iter().find(|who| format!("{who:?}") == words[0]);
        let attempt = move |weir: &Weir, secret: &str| {
            let path = words[2].trim_start_matches('!');
            let reply = http_as(secret, port(weir), words[1], path, words[3].as_bytes());
            let refusal = if secret.is_empty() { 401 } else { 403 };
            let passes = if path == words[2] { &[200][..] } else { &[404, 409] };
            assert!(reply.status == refusal || passes.contains(&reply.status), "{line}: {reply:?}");
            reply.status != refusal
        };
        (line.trim().into(), who.unwrap(), Box::new(attempt) as Attempt)
    })
}

fn nsq(who: Who, line: &str, body: &[u8]) -> Row {
    let bytes = [line.as_bytes(), b"\n", body].concat();
    let attempt = move |weir: &Weir, secret: &str| match nsq_as(weir, secret).send(&bytes).frame() {
        Frame::Error(text) => {
            let code = if secret.is_empty() { "E_AUTH_FIRST" } else { "E_UNAUTHORIZED" };
            assert!(text.starts_with(code), "{text}");
            false
        }
        Frame::Response(text) => text == "OK",
        other => panic!("{other:?}"),
    };
    (format!("NSQ {line}"), who, Box::new(attempt))
}

fn register(weir: &Weir, secret: &str) -> bool {
    let mut hello =
        json!({"broadcast_address": "127.0.0.1", "tcp_port": 1, "http_port": 2, "version": "1"});
    if !secret.is_empty() {
        hello["auth_secret"] = secret.into();
    }
    let (mut conn, mut start) = (Conn::without_magic(&weir.lookupd_tcp), [0; 10]);
    conn.send("  V1").send_with("IDENTIFY", hello.to_string()).0.read_exact(&mut start).unwrap();
    assert!(matches!(&start[4..], b"E_AUTH" | b"E_UNAU" | [b'{', ..]), "{start:?}");
    start[4] == b'{'
}

/// `error` finds the refusal that some calls have in their reply.
fn grpc<R: prost::Message + Default + 'static>(
    who: Who,
    method: &'static str,
    request: impl prost::Message + Clone + 'static,
    error: fn(R) -> String,
) -> Row {
    let attempt = move |weir: &Weir, secret: &str| {
        let client = kubemq_as(weir, secret);
        let text = client.start(method, request.clone()).next().map_or_else(|end| end.text, error);
        let refusal = if secret.is_empty() { 421 } else { 412 };
        let code = if text.is_empty() { 0 } else { number(&text) };
        // Nothing came, or nobody answered.
        assert!([0, 138, 301, refusal].contains(&code), "{method}: {text}");
        code != refusal
    };
    (format!("gRPC {method}"), who, Box::new(attempt))
}

fn subscription(method: &'static str, asked: Subscribe) -> Row {
    let attempt = move |weir: &Weir, secret: &str| {
        let client = kubemq_as(weir, secret);
        client.start::<Empty>(method, asked.clone()).refusal().is_none()
    };
    (format!("gRPC {method}"), Reader, Box::new(attempt))
}

fn manage(who: Who, action: &str) -> Row {
    let mut request = query(INTERNAL_CHANNEL, "");
    request.metadata = action.into();
    request.tags =
        [("channel_type", "queues"), ("channel", "k")].map(|(k, v)| (k.into(), v.into())).into();
    grpc(who, "SendRequest", request, |reply: Response| reply.error)
}

fn grpc_rows() -> Vec<Row> {
    let (none, messages) = (|_: Empty| String::new(), vec![message("k", "x")]);
    let batch = QueueMessagesBatchRequest { messages: messages.clone(), ..Default::default() };
    let upstream = QueuesUpstreamRequest { messages, ..Default::default() };
    let answer = Response {
        reply_channel: "r".into(),
        request_id: "1".into(),
        client_id: "c".into(),
        ..Default::default()
    };
    vec![
        grpc(Anyone, "Ping", Empty {}, none),
        grpc(Anyone, "grpc.health.v1.Health/Check", Empty {}, none),
        grpc(Full, "SendEvent", event("k", "x"), none),
        grpc(Full, "SendEvent", stored("k", "x"), none),
        grpc(Full, "SendEventsStream", stored("k", "x"), |r: EventResult| r.error),
        subscription("SubscribeToEvents", kubemq::subscription(SubscribeType::Events, "k.>", "")),
        subscription("SubscribeToEvents", replay("k", Start::StartFromFirst, 0)),
        subscription("SubscribeToRequests", kubemq::subscription(SubscribeType::Queries, "k", "")),
        grpc(Full, "SendRequest", Request { timeout: 1, ..command("k", "x") }, none),
        grpc(Reader, "SendResponse", answer, none),
        grpc(Full, "SendQueueMessage", message("k", "x"), |r: SendQueueMessageResult| r.error),
        grpc(Full, "SendQueueMessagesBatch", batch, |r: QueueMessagesBatchResponse| {
            r.results[0].error.clone()
        }),
        grpc(Full, "QueuesUpstream", upstream, |r: QueuesUpstreamResponse| {
            r.results[0].error.clone()
        }),
        grpc(
            Reader,
            "ReceiveQueueMessages",
            receive("k", 1, 0),
            |r: ReceiveQueueMessagesResponse| r.error,
        ),
        grpc(Reader, "QueuesDownstream", poll("k", 1), |r: QueuesDownstreamResponse| r.error),
        grpc(
            Reader,
            "StreamQueueMessage",
            step(Step::ReceiveMessage, "k", 0),
            |r: StreamQueueMessagesResponse| r.error,
        ),
        grpc(Reader, "QueuesInfo", QueuesInfoRequest::default(), none),
        grpc(Full, "AckAllQueueMessages", ack_all("k"), |r: AckAllQueueMessagesResponse| r.error),
        manage(Reader, "list-channels"),
        manage(Full, "create-channel"),
        manage(Full, "delete-channel"),
    ]
}

/// A refusal closes the channel, and so shows at the latest in the call that follows.
fn amqp(who: Who, what: &str, frames: Vec<u8>) -> Row {
    let attempt = move |weir: &Weir, secret: &str| {
        let client =
            amqp_as(weir, secret).map_err(|closed| assert_eq!(closed, Closed::Connection(403)));
        let Ok(mut client) = client else { return false };
        client.raw(&frames).send(amqp::CHANNEL_FLOW, &[&1u8]);
        loop {
            let (_, _, payload) = client.frame().unwrap();
            match amqp::Reader(&payload).u32() {
                Ok(amqp::CHANNEL_FLOW_OK) => return true,
                Ok(amqp::CHANNEL_CLOSE) => {
                    assert_eq!(payload[4..6], 403u16.to_be_bytes(), "{}", payload.escape_ascii());
                    return false;
                }
                _ => {}
            }
        }
    };
    (format!("AMQP {what}"), who, Box::new(attempt))
}

fn amqp_rows() -> Vec<Row> {
    use crate::amqp::*;
    let call = |who, what, id, fields: &[&dyn Field]| amqp(who, what, method(1, id, fields));
    let publish = |exchange: &str| {
        let start = method(1, BASIC_PUBLISH, &[&0u16, &exchange, &"q", &0u8]);
        amqp(Full, "publish", [start, header(1, 0, NO_PROPERTIES)].concat())
    };
    let read = Who::Reader;
    vec![
        call(Full, "declare a queue", QUEUE_DECLARE, &[&0u16, &"q", &DURABLE, &NO_TABLE]),
        call(read, "declare it again", QUEUE_DECLARE, &[&0u16, &"q", &DURABLE, &NO_TABLE]),
        call(read, "declare one's own", QUEUE_DECLARE, &[&0u16, &"", &EXCLUSIVE, &NO_TABLE]),
        call(
            Full,
            "declare an exchange",
            EXCHANGE_DECLARE,
            &[&0u16, &"x", &"fanout", &DURABLE, &NO_TABLE],
        ),
        call(
            read,
            "declare it again",
            EXCHANGE_DECLARE,
            &[&0u16, &"x", &"fanout", &DURABLE, &NO_TABLE],
        ),
        call(Full, "bind", QUEUE_BIND, &[&0u16, &"q", &"x", &"", &0u8, &NO_TABLE]),
        call(
            Full,
            "bind an exchange",
            EXCHANGE_BIND,
            &[&0u16, &"x", &"amq.topic", &"", &0u8, &NO_TABLE],
        ),
        publish(""),
        publish("x"),
        call(read, "get", BASIC_GET, &[&0u16, &"q", &0u8]),
        call(read, "consume", BASIC_CONSUME, &[&0u16, &"q", &"", &0u8, &NO_TABLE]),
        call(Full, "unbind", QUEUE_UNBIND, &[&0u16, &"q", &"x", &"", &NO_TABLE]),
        call(
            Full,
            "unbind an exchange",
            EXCHANGE_UNBIND,
            &[&0u16, &"x", &"amq.topic", &"", &0u8, &NO_TABLE],
        ),
        call(Full, "purge", QUEUE_PURGE, &[&0u16, &"q", &0u8]),
        call(Full, "delete a queue", QUEUE_DELETE, &[&0u16, &"q", &0u8]),
        call(Full, "delete an exchange", EXCHANGE_DELETE, &[&0u16, &"x", &0u8]),
    ]
}

pub fn rows() -> Vec<Row> {
    let batch = sized([&1u32.to_be_bytes()[..], &sized("x")].concat());
    let mut rows = vec![
        nsq(Full, "PUB t", &sized("x")),
        nsq(Full, "DPUB t 1", &sized("x")),
        nsq(Full, "MPUB t", &batch),
        nsq(Reader, "SUB t c", b""),
        ("register with the lookupd".into(), Full, Box::new(register)),
    ];
    rows.extend(http_rows(NSQ_HTTP, |weir| &weir.http));
    rows.extend(http_rows(LOOKUPD_HTTP, |weir| &weir.lookupd_http));
    rows.extend(http_rows(ADMIN, |weir| &weir.admin));
    rows.extend(grpc_rows().into_iter().chain(amqp_rows()));
    rows
}

/// With no authentication, whatever turned it on, the rows must go as for `Anyone`.
pub fn assert_closed(weir: &Weir) {
    for (what, least, attempt) in rows() {
        assert_eq!(attempt(weir, ""), least == Anyone, "{what}");
    }
}

#[test]
fn every_door_lets_through_those_whom_it_should() {
    let weir = Weir::guarded(&["--queue-default-wait=0"]);
    let (reader, full) = (add_user(&weir, "reader", "read:*"), add_user(&weir, "full", "admin:*"));
    for (what, least, attempt) in rows() {
        for (who, secret) in [(Anyone, ""), (Reader, &reader), (Full, &full)] {
            assert_eq!(attempt(&weir, secret), who >= least, "{what}, as {who:?}");
        }
    }
}

/// So that an endpoint cannot be added without saying who may use it.
#[test]
fn the_table_has_every_route() {
    for (source, table) in [
        (include_str!("../../crates/nsq/src/http/mod.rs"), NSQ_HTTP),
        (include_str!("../../crates/nsq/src/lookup/http.rs"), LOOKUPD_HTTP),
        (include_str!("../../crates/admin/src/api/mod.rs"), ADMIN),
    ] {
        let routes = source.split("const ROUTES").nth(1).unwrap().split(";\n").take(2);
        let texts = routes.flat_map(|part| part.split('"').skip(1).step_by(2));
        let paths: Vec<_> = texts.filter(|text| text.starts_with('/')).collect();
        assert!(paths.len() > 10);
        for path in paths {
            assert!(table.contains(path.trim_end_matches('*')), "{path} is not in the table");
        }
    }
}
