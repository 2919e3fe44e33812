use std::fs::{self, File};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{program, wait_until};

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

    pub fn pid(&self) -> u32 {
        self.child.id()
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
