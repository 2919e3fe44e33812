use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Conn, Reply, http_as, wait_until};

/// The binary, under its own name.
pub fn weir() -> Command {
    program("weir")
}

/// The binary, as if called through a link of this name.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.arg0(name).stdin(Stdio::null());
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"WEIR_"))
    {
        command.env_remove(name);
    }
    command
}

/// A loopback address that no other test uses, so that its ports stay free.
pub fn own_host() -> String {
    format!("127.{}.{}.{}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

/// Which of `ports` a broker listens on when it has these flags and is given no address.
pub fn open_by_default(flags: &[&str], ports: &[u16]) -> Vec<u16> {
    let (host, data, mut serve) = (own_host(), tempfile::tempdir().unwrap(), weir());
    serve.args(["serve", "--bind", &host, "--data-path"]).arg(data.path()).args(flags);
    let mut child = serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    // It prints nothing until every listener is open.
    _ = std::io::Read::read(child.stdout.as_mut().unwrap(), &mut [0]);
    let mut open = ports.to_vec();
    open.retain(|&port| std::net::TcpStream::connect((&*host, port)).is_ok());
    child.kill().and_then(|()| child.wait()).unwrap();
    open
}

/// A broker or a lookupd, with a scratch directory and ports of its own. Dropping it kills it.
pub struct Weir {
    name: &'static str,
    pub flags: Vec<String>,
    pub scratch: TempDir,
    /// What its HTTP requests log in with.
    pub secret: String,
    child: Option<Child>,
    pub tcp: String,
    pub http: String,
    pub https: String,
    /// The built-in lookupd's, which only `weir serve` has.
    pub lookupd_tcp: String,
    pub lookupd_http: String,
    /// So has it alone.
    pub kubemq: String,
    pub amqp: String,
    pub amqps: String,
    pub admin: String,
}

impl Weir {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// `weir serve` with these flags.
    pub fn with(flags: &[&str]) -> Self {
        Self::stopped("weir", flags).started()
    }

    /// `nsqd` with these flags.
    pub fn nsqd(flags: &[&str]) -> Self {
        Self::stopped("nsqd", flags).started()
    }

    /// `weir lookup` with these flags.
    pub fn lookupd(flags: &[&str]) -> Self {
        Self::stopped("weir lookup", flags).started()
    }

    /// `name` is `weir` (for `weir serve`), `nsqd`, `weir lookup` or `nsqlookupd`.
    pub fn stopped(name: &'static str, flags: &[&str]) -> Self {
        let (scratch, any) = (tempfile::tempdir().unwrap(), || "127.0.0.1:0".to_owned());
        fs::create_dir(scratch.path().join("data")).unwrap();
        let flags = flags.iter().map(|&flag| flag.into()).collect();
        let (tcp, http, https, lookupd_tcp, lookupd_http) = (any(), any(), any(), any(), any());
        Self {
            name,
            flags,
            scratch,
            secret: String::new(),
            child: None,
            tcp,
            http,
            https,
            lookupd_tcp,
            lookupd_http,
            kubemq: any(),
            amqp: any(),
            amqps: any(),
            admin: any(),
        }
    }

    pub fn started(mut self) -> Self {
        self.restart();
        self
    }

    /// With an administrator, `root`, whom its HTTP requests log in as.
    pub fn guarded(flags: &[&str]) -> Self {
        let mut weir = Self::with(&[&["--admin-user=root:open-sesame"], flags].concat());
        weir.secret = "root:open-sesame".into();
        weir
    }

    pub fn data_path(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// Its stdout and stderr since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default()
    }

    /// Kills it if it is running, and starts it on the same data and addresses.
    pub fn restart(&mut self) {
        if let Err(status) = self.try_restart() {
            panic!("it did not start ({status})");
        }
    }

    pub fn try_restart(&mut self) -> Result<(), ExitStatus> {
        self.kill();
        let host = format!("{}:", own_host());
        let others = [
            &mut self.lookupd_tcp,
            &mut self.lookupd_http,
            &mut self.kubemq,
            &mut self.amqp,
            &mut self.amqps,
            &mut self.admin,
        ];
        for address in [&mut self.tcp, &mut self.http, &mut self.https].into_iter().chain(others) {
            *address = address.replace("127.0.0.1:", &host);
        }
        let log = File::create(self.scratch.path().join("log")).unwrap();
        let mut command = self.command();
        self.child = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());

        let mut exited = None;
        wait_until("the broker is listening", || {
            exited = self.child.as_mut().unwrap().try_wait().unwrap();
            exited.is_some() || self.announced("HTTP").is_some()
        });
        if let Some(status) = exited {
            return Err(status);
        }
        self.http = self.announced("HTTP").unwrap();
        // Once it answers, it has announced everything.
        self.get("/info");
        self.tcp = self.announced("TCP").unwrap();
        self.https = self.announced("HTTPS").unwrap_or(self.https.clone());
        self.lookupd_tcp = self.announced("Lookupd TCP").unwrap_or_default();
        self.lookupd_http = self.announced("Lookupd HTTP").unwrap_or_default();
        self.kubemq = self.announced("KubeMQ").unwrap_or_default();
        self.amqp = self.announced("AMQP").unwrap_or_default();
        self.amqps = self.announced("AMQPS").unwrap_or_default();
        self.admin = self.announced("Admin").unwrap_or_default();
        Ok(())
    }

    fn command(&self) -> Command {
        let mut command =
            super::command(if self.name == "weir" { "weir serve" } else { self.name });
        command.args(["--tcp-address", &self.tcp, "--http-address", &self.http]);
        if matches!(self.name, "weir" | "nsqd") {
            command.args(["--https-address", &self.https, "--data-path"]).arg(self.data_path());
        }
        if self.name == "weir" {
            command.args(["--discovery-tcp-address", &self.lookupd_tcp]);
            command.args(["--discovery-http-address", &self.lookupd_http]);
            command.args(["--kubemq-address", &self.kubemq]);
            command.args(["--amqp-address", &self.amqp, "--amqps-address", &self.amqps]);
            command.args(["--admin-address", &self.admin]);
        }
        command.args(&self.flags);
        command
    }

    fn announced(&self, listener: &str) -> Option<String> {
        let (log, nsqd) = (self.log(), format!(" {listener}: listening"));
        let marks =
            [format!("NSQ {listener} "), format!("  {listener} "), nsqd, format!("\"{listener} ")];
        let mut whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let line = whole_lines.find(|line| marks.iter().any(|mark| line.contains(mark)))?;
        line.split_whitespace().last().map(|word| word.trim_end_matches("\"}").into())
    }

    /// Waits for a stretch in which it uses next to no processor time.
    #[track_caller]
    pub fn assert_idle(&self) {
        let ticks = || -> u64 {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
            stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
        };
        wait_until("the broker is idle", || {
            let before = ticks();
            std::thread::sleep(std::time::Duration::from_millis(300));
            ticks() - before <= 1
        });
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            child.wait().unwrap();
        }
    }

    /// SIGTERM.
    pub fn terminate(&mut self) -> ExitStatus {
        let child = self.child.as_mut().unwrap();
        kill_process(Pid::from_child(child), Signal::TERM).unwrap();
        wait_until("the broker has stopped", || child.try_wait().unwrap().is_some());
        child.wait().unwrap()
    }

    /// A TCP connection that has sent the magic.
    pub fn connect(&self) -> Conn {
        Conn::open(&self.tcp)
    }

    pub fn subscribe(&self, topic: &str, channel: &str, rdy: u32) -> Conn {
        self.connect().subscribe(topic, channel, rdy)
    }

    pub fn get(&self, path: &str) -> Reply {
        http_as(&self.secret, &self.http, "GET", path, b"")
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        http_as(&self.secret, &self.http, "POST", path, body.as_ref())
    }

    /// A POST that must succeed.
    #[track_caller]
    pub fn must(&self, path: &str) {
        let reply = self.post(path, "");
        assert_eq!(reply.status, 200, "{path}: {}", reply.body);
    }

    #[track_caller]
    pub fn publish(&self, topic: &str, body: impl AsRef<[u8]>) {
        assert_eq!(
            self.post(&format!("/pub?topic={}", topic.replace('#', "%23")), body).body,
            "OK"
        );
    }

    /// The topic's entry in `/stats`, or null.
    pub fn topic_stats(&self, topic: &str) -> Value {
        let path = format!("/stats?format=json&topic={}", topic.replace('#', "%23"));
        self.get(&path).json()["topics"][0].clone()
    }

    /// The channel's entry in `/stats`, or null.
    pub fn channel_stats(&self, topic: &str, channel: &str) -> Value {
        let topic = self.topic_stats(topic);
        let mut channels = topic["channels"].as_array().into_iter().flatten();
        channels.find(|found| found["channel_name"] == channel).cloned().unwrap_or_default()
    }

    /// How many of a channel's messages are not finished; `None` if there is no such channel.
    pub fn owed(&self, topic: &str, channel: &str) -> Option<u64> {
        let stats = self.channel_stats(topic, channel);
        ["depth", "in_flight_count", "deferred_count"].iter().map(|key| stats[key].as_u64()).sum()
    }
}

impl Drop for Weir {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the broker's log ---\n{}", self.log());
        }
    }
}
