//! Flags, listeners, exit codes and signals.

use std::fs::File;
use std::io::{BufReader, Read};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use serde_json::json;

use crate::assert_has;
use crate::support::{self, Certs, Conn, Frame, Weir, program, wait_until};

/// The exit code and the output of a broker that must refuse to start.
#[track_caller]
pub fn refusal(name: &'static str, flags: &[&str]) -> (i32, String) {
    let mut weir = Weir::stopped(name, flags);
    let Err(status) = weir.try_restart() else { panic!("{name} started with {flags:?}") };
    (status.code().unwrap(), weir.log())
}

/// For what [`Weir`] cannot start. Dropping it kills it.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn nsqd_takes_gos_flag_syntax() {
    let weir = Weir::nsqd(&[
        "-max-rdy-count=1",
        "--max-rdy-count",
        "7",
        "-msg-timeout",
        "1m30s",
        "-snappy=F",
        "-statsd-exclude-ephemeral",
        "--statsd-prefix",
        "-x",
        "-verbose",
        "-worker-id=false",
        "-e2e-processing-latency-percentile=1",
        "-e2e-processing-latency-percentile",
        ".9,.5",
        "-log-level=INFO",
        "-tls-required=0",
    ]);
    for (key, expected) in [
        ("max_rdy_count", "7"),
        ("msg_timeout", "90000000000"),
        ("snappy", "false"),
        ("statsd_exclude_ephemeral", "true"),
        ("statsd_prefix", "-x"),
        ("e2e_processing_latency_percentiles", "[1.0,0.9,0.5]"),
    ] {
        assert_eq!(weir.get(&format!("/config/{key}")).body, expected);
    }
    assert!(weir.log().lines().all(|line| line.starts_with("[nsqd] ")));
}

#[test]
fn version_and_help_exit_zero() {
    let output = |command: &mut Command| {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(output(program("/usr/bin/nsqd").arg("-version")).starts_with("nsqd v1.3.0 (built w/"));
    assert!(output(program("nsqd").arg("-help")).contains("--mem-queue-size"));
    assert!(output(support::weir().arg("--version")).contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_bad_flag_exits_two_and_any_other_failure_exits_one_naming_the_cause() {
    let (certs, taken) = (Certs::generate(), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap().to_string();
    let [cert, key, other_key] = ["server.pem", "server.key", "client.key"].map(|f| certs.path(f));
    let verify = "--tls-client-auth-policy=require-verify";
    for (flags, code, cause) in [
        (&["--no-such-flag"][..], 2, "no-such-flag"),
        (&["--snappy", "false"], 2, "false"),
        (&["--snappy=maybe"], 2, "snappy"),
        (&["--msg-timeout=30"], 2, "msg-timeout"),
        (&["--max-rdy-count"], 2, "max-rdy-count"),
        (&["--tls-min-version=ssl3.0"], 2, "tls-min-version"),
        (&["--durability=none"], 2, "durability"),
        (&["--e2e-processing-latency-percentile=99"], 2, "at most 1"),
        (&["--node-id=1024"], 1, "--node-id"),
        (&["--max-deflate-level=10"], 1, "--max-deflate-level"),
        (&["--tls-required"], 1, "--tls-cert"),
        (&["--tls-cert", &cert], 1, "--tls-key"),
        (&["--tls-cert", &key, "--tls-key", &key], 1, "server.key"),
        (&["--tls-cert", &cert, "--tls-key", &other_key], 1, "client.key"),
        (&["--tls-cert", &cert, "--tls-key", &key, verify], 1, "--tls-root-ca-file"),
        (&["--config", &certs.path("none.toml")], 1, "none.toml"),
        (&["--data-path", &cert], 1, "server.pem"),
        (&["--tcp-address", &taken], 1, "--tcp-address"),
        (&["--http-address", &taken], 1, &taken),
    ] {
        for name in ["weir", "nsqd"] {
            let (found, log) = refusal(name, flags);
            assert!(found == code && log.contains(cause), "{name} {flags:?}: {found} {log}");
        }
    }
    assert_eq!(refusal("nsqd", &["--data-path", &certs.path("unmounted")]).0, 1);
}

#[test]
fn a_data_directory_has_one_broker() {
    let weir = Weir::start();
    let (code, log) = refusal("weir", &["--data-path", weir.data_path().to_str().unwrap()]);
    assert!(code == 1 && log.contains("in use by another broker"), "{log}");
    weir.publish("t", "unharmed");
}

#[test]
fn serve_needs_no_argument_and_prints_a_line_to_try() {
    let scratch = tempfile::tempdir().unwrap();
    let (log, host) = (scratch.path().join("log"), format!("127.0.31.{}", fastrand::u8(1..255)));
    let mut command = support::weir();
    command.arg("serve").env("WEIR_BIND", &host).current_dir(&scratch);
    let mut weir = Running(command.stdout(File::create(&log).unwrap()).spawn().unwrap());
    let curl = format!("curl -d 'hello' 'http://{host}:4151/pub?topic=demo'");
    wait_until("it is ready", || {
        assert_eq!(weir.0.try_wait().unwrap(), None);
        std::fs::read_to_string(&log).unwrap().contains(&curl)
    });

    support::http(&format!("{host}:4151"), "POST", "/pub?topic=demo", b"hello");
    assert_eq!(Conn::open(&format!("{host}:4150")).subscribe("demo", "c", 1).consume(1), ["hello"]);
    assert!(scratch.path().join("weir-data").is_dir());
}

#[test]
fn unix_sockets_serve_both_protocols_and_are_taken_over_after_a_kill() {
    let scratch = tempfile::tempdir().unwrap();
    let connect = |name: &str| {
        let mut stream = None;
        wait_until("it is listening", || {
            stream = UnixStream::connect(scratch.path().join(name)).ok();
            stream.is_some()
        });
        Conn(BufReader::new(stream.unwrap()))
    };
    for depth in [1, 2] {
        let mut nsqd = program("nsqd");
        nsqd.args(["-tcp-address=tcp.sock", "-http-address=./http.sock", "-log-level=warn"]);
        let _running = Running(nsqd.current_dir(&scratch).spawn().unwrap());
        connect("tcp.sock").send("  V2").send_with("PUB t", "x").ok();
        let get = |path: &str| {
            let (mut conn, mut reply) = (connect("http.sock"), String::new());
            conn.send(format!("GET {path} HTTP/1.0\r\n\r\n")).0.read_to_string(&mut reply).unwrap();
            serde_json::from_str::<serde_json::Value>(reply.split_once("\r\n\r\n").unwrap().1)
                .unwrap()
        };
        assert_has(&get("/info"), json!({"tcp_port": -1, "http_port": -1}));
        assert_has(&get("/stats?format=json")["topics"][0], json!({"depth": depth}));
    }
}

#[test]
fn sigterm_confirms_exactly_what_it_keeps() {
    let mut weir = Weir::start();
    let (mut producer, _mute) = (weir.connect(), Conn::without_magic(&weir.tcp));
    producer.send_with("PUB t", "x").ok();
    let confirmed = std::thread::scope(|scope| {
        let publishing = scope.spawn(|| {
            (1..).find(|_| producer.send_with("PUB t", "x").frame() == Frame::Closed).unwrap()
        });
        wait_until("it is busy", || weir.topic_stats("t")["depth"].as_u64() > Some(20));
        assert!(weir.terminate().success());
        publishing.join().unwrap()
    });
    weir.restart();
    assert_has(&weir.topic_stats("t"), json!({"depth": confirmed}));
}

#[test]
fn a_data_path_that_cannot_be_written_prints_the_fix() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;

    let scratch = tempfile::tempdir().unwrap();
    // A copy, since another user may not be able to reach the build's.
    let (binary, volume) = (scratch.path().join("weir"), scratch.path().join("volume"));
    let copying =
        std::process::Command::new("cp").arg(env!("CARGO_BIN_EXE_weir")).arg(&binary).status();
    assert!(copying.unwrap().success());
    std::fs::create_dir(&volume).unwrap();
    for (path, mode) in [(scratch.path(), 0o755), (&volume, 0o555)] {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
    }
    for path in [volume.clone(), volume.join("new")] {
        let mut serve = std::process::Command::new(&binary);
        if rustix::process::getuid().is_root() {
            serve.uid(4150).gid(4150);
        }
        let output = serve
            .args(["serve", "--bind", &crate::support::own_host(), "--data-path"])
            .arg(&path)
            .output();
        let said = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(said.contains("chown -R") && said.contains(path.to_str().unwrap()), "{said}");
    }
}
