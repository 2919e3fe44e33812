//! Options as text: the `key,value` settings of `--consumer-opt` and `--producer-opt`.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::{
    BackoffStrategy, Compression, ConnectOptions, ConsumerOptions, Error, ProducerOptions, Result,
    TlsVersion,
};

/// Keys that turn a feature on or off. They apply last, so that the order given does not matter.
const SWITCHES: [&str; 3] = ["tls_v1", "deflate", "snappy"];
const DEFAULT_DEFLATE: Compression = Compression::Deflate(6);

impl ConsumerOptions {
    /// Applies settings such as `"max_in_flight,50"`, with go-nsq's keys. A bare key means true.
    pub fn apply(&mut self, settings: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let settings: Vec<_> = settings.into_iter().collect();
        let mut pairs: Vec<_> = settings
            .iter()
            .map(|text| text.as_ref().split_once(',').unwrap_or((text.as_ref(), "true")))
            .map(|(key, value)| (key.replace('-', "_"), value))
            .collect();
        pairs.sort_by_key(|(key, _)| SWITCHES.contains(&key.as_str()));
        let on = |name| pairs.iter().any(|(key, value)| key == name && flag(value) == Ok(true));
        if on("snappy") && on("deflate") {
            return Err(Error::Invalid("choose snappy or deflate, not both".into()));
        }
        pairs.iter().try_for_each(|(key, value)| {
            self.set(key, value).map_err(|why| Error::Invalid(format!("option {key:?}: {why}")))
        })
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "max_in_flight" => self.max_in_flight = parse(value)?,
            "max_attempts" => self.discard_after_attempts = Some(parse(value)?).filter(|&n| n > 0),
            "default_requeue_delay" => self.default_requeue_delay = time(value)?,
            "max_requeue_delay" => self.max_requeue_delay = time(value)?,
            "backoff_strategy" => {
                self.backoff.strategy = match value {
                    "" | "exponential" => BackoffStrategy::Exponential,
                    "full_jitter" => BackoffStrategy::FullJitter,
                    _ => return Err(format!("{value:?} is not exponential or full_jitter")),
                }
            }
            "backoff_multiplier" => self.backoff.multiplier = time(value)?,
            "max_backoff_duration" => self.backoff.max_duration = time(value)?,
            "lookupd_poll_interval" => self.lookup.poll_interval = time(value)?,
            "lookupd_poll_jitter" => self.lookup.poll_jitter = parse(value)?,
            "lookupd_poll_timeout" => self.lookup.timeout = time(value)?,
            "skip_lookupd_authorization" => self.lookup.skip_authorization = flag(value)?,
            "low_rdy_idle_timeout" => self.low_rdy_idle_timeout = time(value)?,
            "low_rdy_timeout" => self.low_rdy_timeout = time(value)?,
            "rdy_redistribute_interval" => self.rdy_redistribute_interval = time(value)?,
            _ => return self.connect.set(key, value),
        }
        Ok(())
    }
}

impl ProducerOptions {
    /// As [`ConsumerOptions::apply`]. Keys that concern only consumers are checked and ignored.
    pub fn apply(&mut self, settings: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let (connect, lookup) = (self.connect.clone(), self.lookup.clone());
        let mut all = ConsumerOptions { connect, lookup, ..ConsumerOptions::default() };
        all.apply(settings)?;
        (self.connect, self.lookup) = (all.connect, all.lookup);
        Ok(())
    }
}

impl ConnectOptions {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let deflating = matches!(self.compression, Some(Compression::Deflate(_)));
        match key {
            "client_id" => self.client_id = value.into(),
            "hostname" => self.hostname = value.into(),
            "user_agent" => self.user_agent = value.into(),
            "auth_secret" => self.auth_secret = (!value.is_empty()).then(|| value.into()),
            "heartbeat_interval" if is_off(value) => self.heartbeat_interval = None,
            "heartbeat_interval" => self.heartbeat_interval = Some(time(value)?),
            "msg_timeout" => self.msg_timeout = Some(time(value)?).filter(|t| !t.is_zero()),
            "sample_rate" => self.sample_rate = parse(value)?,
            "output_buffer_size" => self.output_buffer_size = parse(value)?,
            "output_buffer_timeout" if is_off(value) => {
                self.output_buffer_timeout = Some(Duration::ZERO);
            }
            "output_buffer_timeout" => {
                self.output_buffer_timeout = Some(time(value)?).filter(|t| !t.is_zero());
            }
            "dial_timeout" => self.dial_timeout = time(value)?,
            "read_timeout" => self.read_timeout = time(value)?,
            "write_timeout" => self.write_timeout = time(value)?,
            "local_addr" => self.local_addr = Some(parse(value)?),
            "snappy" if flag(value)? => self.compression = Some(Compression::Snappy),
            "snappy" => self.compression = self.compression.filter(|_| deflating),
            "deflate" if !flag(value)? => {
                self.compression = self.compression.filter(|_| !deflating)
            }
            "deflate" if deflating => {}
            "deflate" => self.compression = Some(DEFAULT_DEFLATE),
            "deflate_level" => self.compression = Some(Compression::Deflate(parse(value)?)),
            "tls_v1" if flag(value)? => _ = self.tls.get_or_insert_default(),
            "tls_v1" => self.tls = None,
            "tls_root_ca_file" => {
                self.tls.get_or_insert_default().root_ca_file = Some(value.into())
            }
            "tls_cert" => self.tls.get_or_insert_default().cert = Some(value.into()),
            "tls_key" => self.tls.get_or_insert_default().key = Some(value.into()),
            "tls_insecure_skip_verify" => {
                self.tls.get_or_insert_default().insecure_skip_verify = flag(value)?;
            }
            "tls_min_version" => {
                self.tls.get_or_insert_default().min_version = match value {
                    "ssl3.0" | "tls1.0" | "tls1.1" | "tls1.2" => TlsVersion::Tls12,
                    "tls1.3" => TlsVersion::Tls13,
                    _ => return Err(format!("{value:?} is not tls1.2 or tls1.3")),
                }
            }
            _ => return Err("no such option; write key,value, as in max_in_flight,50".into()),
        }
        Ok(())
    }
}

fn parse<T: FromStr<Err: Display>>(value: &str) -> Result<T, String> {
    value.parse().map_err(|why| format!("cannot use {value:?}: {why}"))
}

fn flag(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(format!("{value:?} is not true or false")),
    }
}

/// A bare number is milliseconds.
fn time(value: &str) -> Result<Duration, String> {
    value.parse().map(Duration::from_millis).or_else(|_| weirmq_wire::duration::parse(value))
}

fn is_off(value: &str) -> bool {
    matches!(value, "-1" | "-1ms")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(settings: &[&str]) -> Result<ConsumerOptions> {
        let mut options = ConsumerOptions::default();
        options.apply(settings).map(|()| options)
    }

    #[test]
    fn values_are_read_as_go_nsq_reads_them() {
        let options =
            applied(&["max-in-flight,7", "msg_timeout,1500", "dial_timeout,2s", "auth_secret,a,b"]);
        let options = options.unwrap();
        assert_eq!(options.max_in_flight, 7);
        assert_eq!(options.connect.msg_timeout, Some(Duration::from_millis(1500)));
        assert_eq!(options.connect.dial_timeout, Duration::from_secs(2));
        assert_eq!(options.connect.auth_secret, Some("a,b".into()));
        assert!(!format!("{options:?}").contains("a,b"));
    }

    #[test]
    fn the_order_of_settings_does_not_matter() {
        for settings in [["deflate", "deflate_level,3"], ["deflate_level,3", "deflate"]] {
            let compression = applied(&settings).unwrap().connect.compression;
            assert_eq!(compression, Some(Compression::Deflate(3)));
        }
        assert!(applied(&["tls_v1,false", "tls_cert,c.pem"]).unwrap().connect.tls.is_none());
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (settings, expected) in [
            (&["max_inflight,5"][..], "\"max_inflight\": no such option"),
            (&["max_attempts,70000"], "\"max_attempts\": cannot use \"70000\""),
            (&["msg_timeout,soon"], "\"soon\" is not a duration"),
            (&["snappy", "deflate"], "not both"),
        ] {
            let error = applied(settings).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
