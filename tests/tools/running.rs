use std::fs::{self, File};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::{Weir, program, wait_until};

/// A tool with a working directory of its own. Dropping it kills it.
pub struct Running {
    child: Child,
    pub dir: TempDir,
}

/// A command line, split on spaces, whose first word is the program's name.
pub fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = program(words.next().unwrap());
    command.args(words).env_remove("WEIR_AUTH_SECRET");
    command
}

pub fn start(line: &str) -> Running {
    start_with_input(line, b"")
}

pub fn start_with_input(line: &str, input: &[u8]) -> Running {
    let dir = tempfile::tempdir().unwrap();
    let create = |name| File::create(dir.path().join(name)).unwrap();
    fs::write(dir.path().join("stdin"), input).unwrap();
    let mut command = command(line);
    command.stdin(File::open(dir.path().join("stdin")).unwrap());
    command.stdout(create("stdout")).stderr(create("stderr")).current_dir(&dir);
    Running { child: command.spawn().unwrap(), dir }
}

impl Running {
    /// A file in its directory, such as `stdout`; empty if there is none.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join(name)).unwrap_or_default()
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    #[track_caller]
    pub fn exits_with(&mut self, code: i32) -> &mut Self {
        wait_until("the tool has ended", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code));
        self
    }

    /// Returns its stdout.
    #[track_caller]
    pub fn succeeds(&mut self) -> String {
        self.exits_with(0).read("stdout")
    }

    #[track_caller]
    pub fn fails_with(&mut self, words: &str) {
        assert!(self.exits_with(1).read("stderr").contains(words), "expected {words:?}");
    }

    #[track_caller]
    pub fn stops(&mut self) -> String {
        self.signal(Signal::TERM).succeeds()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the tool's log ---\n{}", self.read("stderr"));
        }
    }
}

/// A broker whose topic `t` holds these messages and has no channel.
pub fn broker_with(bodies: &[impl AsRef<[u8]>]) -> Weir {
    let weir = Weir::start();
    weir.connect().send_mpub("t", bodies).ok();
    weir
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{n:05}")).collect()
}

/// How many of a channel's messages are not finished; `None` until it has had any.
pub fn unfinished(weir: &Weir, topic: &str, channel: &str) -> Option<u64> {
    let stats = weir.channel_stats(topic, channel);
    stats["message_count"].as_u64().filter(|&count| count > 0)?;
    ["depth", "in_flight_count", "deferred_count"].map(|key| stats[key].as_u64()).into_iter().sum()
}

#[track_caller]
pub fn wait_drained(weir: &Weir, topic: &str, channel: &str) {
    wait_until("all is finished", || unfinished(weir, topic, channel) == Some(0));
}

/// Takes all that is waiting in a topic with no channel.
pub fn take_all(weir: &Weir, topic: &str) -> Vec<String> {
    weir.must(&format!("/topic/create?topic={topic}"));
    let count = weir.topic_stats(topic)["depth"].as_u64().unwrap();
    weir.subscribe(topic, "check", 2500).consume(count as usize)
}

pub fn topics(weir: &Weir) -> Vec<String> {
    let stats = weir.get("/stats?format=json").json();
    let topics = stats["topics"].as_array().into_iter().flatten();
    topics.map(|topic| topic["topic_name"].as_str().unwrap().into()).collect()
}
