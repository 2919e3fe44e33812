//! `--config`, and the sample file.

use std::collections::BTreeSet;

use tempfile::NamedTempFile;

use crate::start_up::refusal;
use crate::support::{self, Weir};

const SAMPLE: &str = include_str!("../../weir.example.toml");

/// The file, and the flag that names it.
fn config(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let flag = format!("--config={}", file.path().display());
    (file, flag)
}

fn value(weir: &Weir, key: &str) -> String {
    weir.get(&format!("/config/{key}")).body
}

#[test]
fn a_file_in_nsqds_spelling_is_read_and_a_flag_beats_it() {
    let (_file, flag) = config(
        "\u{feff}id = 9\r
        max_rdy_count = 1
        msg_timeout = 1500
        max_req_timeout = '2h'
        max_msg_size = '512'
        deflate = false
        snappy = false
        e2e_processing_latency_percentiles = '1.0, 0.5'
        nsqlookupd_tcp_addresses = []
        tls_required = false
        tls_cert = ''
        tls_min_version = ''",
    );
    for name in ["weir", "nsqd"] {
        let weir = Weir::stopped(name, &["--max-rdy-count=2500", &flag, "--snappy"]).started();
        for (key, expected) in [
            ("id", "9"),
            ("max_rdy_count", "2500"),
            ("msg_timeout", "1500000000"),
            ("max_req_timeout", "7200000000000"),
            ("max_msg_size", "512"),
            ("deflate", "false"),
            ("snappy", "true"),
            ("e2e_processing_latency_percentiles", "[1.0,0.5]"),
        ] {
            assert_eq!(value(&weir, key), expected, "{name} {key}");
        }
    }
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_the_cause() {
    for (text, cause) in [
        ("msg_timeout = 'soon'", "msg_timeout"),
        ("max_rdy_count = [1]", "max_rdy_count"),
        ("snappy = 'maybe'", "snappy"),
        ("id = 1\nnode_id = 2", "twice"),
        ("\nmsg_timeout = 60s", "line 2"),
    ] {
        let (file, flag) = config(text);
        for name in ["weir", "nsqd"] {
            let (code, log) = refusal(name, &[&flag]);
            let named = log.contains(file.path().to_str().unwrap());
            assert!(code == 1 && named && log.contains(cause), "{text}: {log}");
        }
    }
}

#[test]
fn an_unknown_key_stops_weir_and_only_warns_nsqd() {
    let (_file, flag) = config("max_rdy = 5");
    let (code, log) = refusal("weir", &[&flag]);
    assert!(code == 1 && log.contains("max_rdy"), "{log}");
    assert!(Weir::nsqd(&[&flag]).log().contains("max_rdy"));
}

#[test]
fn the_sample_loads_under_both_names_and_changes_no_default() {
    let (_file, flag) = config(SAMPLE);
    for name in ["weir", "nsqd"] {
        let (sample, plain) =
            (Weir::stopped(name, &[&flag]).started(), Weir::stopped(name, &[]).started());
        assert!(!sample.log().contains("unknown key"));
        for key in SAMPLE.parse::<toml::Table>().unwrap().keys() {
            assert!(name == "nsqd" || !value(&sample, key).contains("INVALID"), "/config/{key}");
            assert_eq!(value(&sample, key), value(&plain, key), "{name} {key}");
        }
    }
}

#[test]
fn the_sample_has_every_option_and_no_other() {
    let help = support::weir().args(["serve", "--help"]).output().unwrap().stdout;
    let flag = |line: &str| {
        let name = line.strip_prefix("      --")?.split([' ', '[']).next()?;
        Some(match name {
            "config" => return None,
            "node-id" => "id".into(),
            "lookupd-tcp-address" => "nsqlookupd_tcp_addresses".into(),
            "auth-http-address" => "auth_http_addresses".into(),
            "e2e-processing-latency-percentile" => "e2e_processing_latency_percentiles".into(),
            _ => name.replace('-', "_"),
        })
    };
    let options: BTreeSet<String> =
        str::from_utf8(&help).unwrap().lines().filter_map(flag).collect();
    // A key that is commented out has no space after its `#`.
    let all_on = SAMPLE
        .lines()
        .map(|l| l.strip_prefix('#').filter(|l| l.starts_with(char::is_alphabetic)).unwrap_or(l));
    let keys: toml::Table = all_on.collect::<Vec<_>>().join("\n").parse().unwrap();
    let keys: BTreeSet<_> = keys.keys().cloned().collect();
    let differing: Vec<_> = keys.symmetric_difference(&options).collect();
    assert!(differing.is_empty(), "weir.example.toml and --help differ on {differing:?}");
}
