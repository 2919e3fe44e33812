use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Row, SqliteConnection};
use tempfile::TempDir;

pub use crate::support::{Running, Weir, http, start, start_with_input, wait_until};

pub const PUBLISH_ALL: &str =
    r#"event_route("nsq:consumer-event", function(event) nsq_pua_publish(event.body) end)"#;
pub const SQLITE: &str = "[presence]\ndb_url = 'sqlite://k.db'\n";

/// A directory with `router.toml` and `routes.lua`.
pub struct Setup(pub TempDir);

impl Setup {
    pub fn new(config: &str, script: &str) -> Self {
        let setup = Self(tempfile::tempdir().unwrap());
        setup.write(
            "router.toml",
            &format!("script = 'routes.lua'\nmetrics_address = '127.0.0.1:0'\n{config}"),
        );
        setup.write("routes.lua", script);
        setup
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub fn command(&self) -> String {
        format!("weir route --config {}/router.toml", self.0.path().display())
    }

    pub fn start(&self) -> Router {
        let process = start(&self.command());
        wait_until("the router has started", || {
            ["started", "consuming", "waiting for it"]
                .iter()
                .any(|word| process.read("stderr").contains(word))
        });
        let log = process.read("stderr");
        let address =
            log.split_once("metrics are at http://").unwrap().1.split('/').next().unwrap();
        Router { metrics: address.into(), process }
    }

    pub fn dry_run(&self, input: &str) -> Running {
        start_with_input(&format!("{} --dry-run", self.command()), input.as_bytes())
    }

    /// `k.db`, with Kamailio's columns.
    pub fn database(&self) -> Database {
        self.database_with(
            "sender TEXT NOT NULL, priority INTEGER DEFAULT 0 NOT NULL, ruid TEXT UNIQUE",
        )
    }

    pub fn database_with(&self, columns: &str) -> Database {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let file = SqliteConnectOptions::new()
            .filename(self.0.path().join("k.db"))
            .create_if_missing(true);
        let mut database =
            Database { connection: runtime.block_on(file.connect()).unwrap(), runtime };
        database.query(&format!(
            "CREATE TABLE presentity (id INTEGER PRIMARY KEY, username TEXT NOT NULL, domain TEXT NOT NULL,
             event TEXT NOT NULL, etag TEXT NOT NULL, expires INTEGER NOT NULL, received_time INTEGER NOT NULL,
             body BLOB NOT NULL, {columns}, UNIQUE (username, domain, event, etag))"
        ));
        database
    }
}

pub struct Router {
    pub process: Running,
    metrics: String,
}

impl Router {
    pub fn log(&self) -> String {
        self.process.read("stderr")
    }

    #[track_caller]
    pub fn logs(&self, words: &str) {
        wait_until(&format!("the log has {words:?}"), || self.log().contains(words));
    }

    /// The sum of the series that start with `weir_route_NAME`.
    pub fn count(&self, name: &str) -> u64 {
        let (page, name) =
            (http(&self.metrics, "GET", "/metrics", b"").body, format!("weir_route_{name}"));
        let series = page.lines().filter(|line| line.starts_with(&name));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn reaches(&self, name: &str, count: u64) {
        wait_until(&format!("{name} is {count}"), || self.count(name) == count);
    }
}

/// `[nsq]` for `in:router`, a channel that this makes.
pub fn nsq(weir: &Weir) -> String {
    weir.must("/topic/create?topic=in");
    weir.must("/channel/create?topic=in&channel=router");
    format!(
        "[nsq]\nconsumer_use_nsqd = 1\nnsqd_address = '{}'\ntopic_channel = 'in:router'\n\
         max_in_flight = 100\nretry_delay = '10ms'\n",
        weir.tcp
    )
}

pub fn send(weir: &Weir, messages: &[impl ToString]) {
    let bodies: Vec<_> = messages.iter().map(ToString::to_string).collect();
    weir.connect().send_mpub("in", &bodies).ok();
}

#[track_caller]
pub fn all_acknowledged(weir: &Weir) {
    wait_until("nothing is owed", || weir.owed("in", "router") == Some(0));
}

pub fn take(weir: &Weir, topic: &str, count: usize) -> Vec<String> {
    weir.subscribe(topic, "test", 100).consume(count)
}

/// Their payloads.
pub fn dead_letters(weir: &Weir, count: usize) -> Vec<Value> {
    let payload =
        |letter: &String| serde_json::from_str::<Value>(letter).unwrap()["payload"].take();
    take(weir, "in.router.dead", count).iter().map(payload).collect()
}

pub fn dialog(user: &str, call: &str, state: &str) -> Value {
    json!({"Event-Name": "update", "Event-Package": "dialog", "Call-ID": call, "State": state,
        "From": format!("sip:{user}@example.test"), "To": "sip:2000@example.test"})
}

pub fn with(mut message: Value, name: &str, value: impl Into<Value>) -> Value {
    message[name] = value.into();
    message
}

pub fn mailbox(user: &str, call: &str, new: usize) -> Value {
    with(with(dialog(user, call, ""), "Event-Package", "message-summary"), "Messages-New", new)
}

pub struct Database {
    connection: SqliteConnection,
    runtime: tokio::runtime::Runtime,
}

impl Database {
    /// Each row's first column.
    pub fn query(&mut self, sql: &str) -> Vec<String> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.connection);
        self.runtime.block_on(rows).unwrap().iter().map(|row| row.get_unchecked(0)).collect()
    }

    /// `USER CALL STATE` for each dialog.
    pub fn dialogs(&mut self) -> Vec<String> {
        let rows = self.query(
            "SELECT username || ' ' || etag || ' ' || body FROM presentity WHERE event = 'dialog' ORDER BY 1",
        );
        let short = |row: &String| format!("{}{}", row.split_once("<?").unwrap().0, state_in(row));
        rows.iter().map(short).collect()
    }
}

pub fn state_in(document: &str) -> &str {
    document.split_once("<state>").unwrap().1.split('<').next().unwrap()
}

/// An HTTP server that notes each request, head and body, and answers as `answer` says.
pub struct Web {
    pub url: String,
    requests: Arc<Mutex<Vec<(String, String)>>>,
}

impl Web {
    pub fn start(answer: impl Fn(&str) -> (u16, String) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/RPC", listener.local_addr().unwrap());
        let (requests, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(answer));
        let noted = requests.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let (noted, answer) = (noted.clone(), answer.clone());
                std::thread::spawn(move || -> std::io::Result<()> {
                    let (mut socket, mut head) = (BufReader::new(socket?), String::new());
                    while socket.read_line(&mut head)? > 2 {}
                    let length =
                        head.lines().find_map(|line| line.strip_prefix("content-length: "));
                    let mut body = String::new();
                    (&mut socket)
                        .take(length.map_or(0, |n| n.parse().unwrap()))
                        .read_to_string(&mut body)?;
                    noted.lock().unwrap().push((head, body.clone()));
                    let (status, reply) = answer(&body);
                    let head = format!(
                        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}",
                        reply.len()
                    );
                    socket.get_mut().write_all(format!("{head}\r\n\r\n{reply}").as_bytes())
                });
            }
        });
        Self { url, requests }
    }

    pub fn rpc() -> Self {
        Self::start(|_| done())
    }

    pub fn requests(&self) -> Vec<(String, String)> {
        self.requests.lock().unwrap().clone()
    }

    /// `METHOD PARAMS` for each.
    pub fn calls(&self) -> Vec<String> {
        let calls = self
            .requests()
            .into_iter()
            .map(|(_, body)| serde_json::from_str::<Value>(&body).unwrap());
        calls
            .map(|call| format!("{} {}", call["method"].as_str().unwrap(), call["params"]))
            .collect()
    }
}

pub fn done() -> (u16, String) {
    (200, json!({"jsonrpc": "2.0", "id": 1, "result": {"up": true}}).to_string())
}
