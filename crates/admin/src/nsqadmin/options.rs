//! nsqadmin's options. The field names are the config file's keys.

use std::time::Duration;

use clap::Args;
use ipnet::IpNet;
use reqwest::Url;
use serde_json::{Value, json};
use weirmq_client::connection::fetch::http_address as address;
use weirmq_client::{Secret, TlsOptions};
use weirmq_wire::duration;

const CLIENT: &str = "Requests to nodes and lookupds";
const ACCESS: &str = "Access";
const GRAPHITE: &str = "Graphite";

#[derive(Args, Clone)]
pub struct ClusterOptions {
    /// Find the nodes through this lookupd; repeatable
    #[arg(long = "lookupd-http-address", visible_alias = "lookupd", value_name = "ADDRESS", value_parser = address)]
    pub nsqlookupd_http_addresses: Vec<Url>,
    /// Or name a node by its HTTP address; repeatable
    #[arg(long = "nsqd-http-address", visible_alias = "node", value_name = "ADDRESS", value_parser = address)]
    pub nsqd_http_addresses: Vec<Url>,
    /// Address of the pages and the API [default: BIND:4171]
    #[arg(long, value_name = "HOST:PORT")]
    pub http_address: Option<String>,
    /// The path that a proxy in front serves them under
    #[arg(long, value_name = "PATH", default_value = "/", value_parser = base_path)]
    pub base_path: String,
    /// POST a note of every change to this URL
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true, value_parser = unless_empty(address))]
    pub notification_http_endpoint: Maybe<Url>,
    /// Refused: the pages are built in
    #[arg(long, value_name = "DIR", hide = true, value_parser = refuse_unless_empty)]
    pub dev_static_dir: Option<String>,

    /// Only these may change anything, by the name in --acl-http-header; repeatable
    #[arg(long = "admin-user", value_name = "NAME", help_heading = ACCESS)]
    pub admin_users: Vec<String>,
    /// The header in which a proxy in front names the user
    #[arg(long, value_name = "NAME", default_value = "X-Forwarded-User", help_heading = ACCESS)]
    pub acl_http_header: hyper::header::HeaderName,
    /// A name that requests may come by, as through a proxy; repeatable
    #[arg(long, value_name = "HOST", help_heading = ACCESS)]
    pub allow_host: Vec<String>,
    /// Who may use /config; empty for anybody
    #[arg(long, value_name = "CIDR", default_value = "127.0.0.1/8", help_heading = ACCESS,
        value_parser = unless_empty(|text| text.parse::<IpNet>().map_err(|_| "it must be like 10.0.0.0/8".into())))]
    pub allow_config_from_cidr: Maybe<IpNet>,
    /// Reads the figures of nodes that ask for a login. Visitors then log in as the nodes' users
    #[arg(long, value_name = "SECRET", env = "WEIR_AUTH_SECRET", hide_env_values = true, help_heading = ACCESS)]
    pub auth_secret: Option<Secret>,

    /// How long a connection may take to open
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration::parse_positive, help_heading = CLIENT)]
    pub http_client_connect_timeout: Duration,
    /// How long a request may take
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration::parse_positive, help_heading = CLIENT)]
    pub http_client_request_timeout: Duration,
    /// Trust these authorities (PEM) in place of the system's
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true, help_heading = CLIENT)]
    pub http_client_tls_root_ca_file: String,
    /// Present this client certificate (PEM)
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true, help_heading = CLIENT)]
    pub http_client_tls_cert: String,
    /// The key of that certificate (PEM)
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true, help_heading = CLIENT)]
    pub http_client_tls_key: String,
    /// Accept any certificate, an impostor's included
    #[arg(long, help_heading = CLIENT)]
    pub http_client_tls_insecure_skip_verify: bool,

    /// The Graphite that /api/graphite asks. The pages keep their own charts
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true, value_parser = unless_empty(address), help_heading = GRAPHITE)]
    pub graphite_url: Maybe<Url>,
    /// Pass /render on to it
    #[arg(long, help_heading = GRAPHITE)]
    pub proxy_graphite: bool,
    /// How often nodes push to statsd, for the rates of /api/graphite
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration::parse_positive, help_heading = GRAPHITE)]
    pub statsd_interval: Duration,
    /// No effect: it names series for nsqadmin's own graphs
    #[arg(long, value_name = "TEXT", default_value = "nsq.%s", hide_short_help = true, help_heading = GRAPHITE)]
    pub statsd_prefix: String,
    /// No effect, likewise
    #[arg(long, value_name = "TEXT", default_value = "stats.counters.%s.count", hide_short_help = true, help_heading = GRAPHITE)]
    pub statsd_counter_format: String,
    /// No effect, likewise
    #[arg(long, value_name = "TEXT", default_value = "stats.gauges.%s", hide_short_help = true, help_heading = GRAPHITE)]
    pub statsd_gauge_format: String,
}

/// An `Option` that clap takes as one value, for a flag that may be given empty.
type Maybe<T> = Option<T>;

fn unless_empty<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<Option<T>, String> + Clone {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

fn refuse_unless_empty(text: &str) -> Result<String, &'static str> {
    text.is_empty().then(String::new).ok_or("the pages are built in, and cannot be replaced")
}

/// With a slash before it and none after, so that the root is empty.
fn base_path(text: &str) -> Result<String, &'static str> {
    let segments = text.split('/').filter(|segment| !matches!(*segment, "" | "."));
    let path: String = segments.flat_map(|segment| ["/", segment]).collect();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.~".contains(c);
    let is_plain = path.chars().all(is_plain) && !path.split('/').any(|segment| segment == "..");
    is_plain.then_some(path).ok_or("it may hold only letters, digits and / - _ . ~")
}

/// An address as `/config` shows it: as it would be given, less any password or token.
pub fn shown(url: &Url) -> String {
    let whole =
        format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    whole.strip_prefix("http://").filter(|rest| !rest.contains('/')).unwrap_or(&whole).into()
}

impl ClusterOptions {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        match (self.nsqlookupd_http_addresses.is_empty(), self.nsqd_http_addresses.is_empty()) {
            (true, true) => Err("give --lookupd-http-address or --nsqd-http-address"),
            (false, false) => Err("give --lookupd-http-address or --nsqd-http-address, not both"),
            _ if self.http_client_tls_cert.is_empty() != self.http_client_tls_key.is_empty() => {
                Err("--http-client-tls-cert and --http-client-tls-key go together")
            }
            _ if self.proxy_graphite && self.graphite_url.is_none() => {
                Err("--proxy-graphite needs --graphite-url")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn tls(&self) -> TlsOptions {
        let file = |path: &String| (!path.is_empty()).then(|| path.into());
        TlsOptions {
            root_ca_file: file(&self.http_client_tls_root_ca_file),
            cert: file(&self.http_client_tls_cert),
            key: file(&self.http_client_tls_key),
            insecure_skip_verify: self.http_client_tls_insecure_skip_verify,
            ..TlsOptions::default()
        }
    }

    /// What `/config` answers for those that do not change.
    pub(super) fn config_keys(&self) -> Value {
        let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let url = |url: &Option<Url>| url.as_ref().map(shown).unwrap_or_default();
        json!({
            "nsqd_http_addresses": self.nsqd_http_addresses.iter().map(shown).collect::<Vec<_>>(),
            "http_address": self.http_address,
            "base_path": if self.base_path.is_empty() { "/" } else { &self.base_path },
            "notification_http_endpoint": self.notification_http_endpoint.as_ref()
                .map(|url| url.origin().ascii_serialization()).unwrap_or_default(),
            "allow_host": self.allow_host,
            "admin_users": self.admin_users,
            "acl_http_header": self.acl_http_header.as_str(),
            "allow_config_from_cidr":
                self.allow_config_from_cidr.map(|net| net.to_string()).unwrap_or_default(),
            "http_client_connect_timeout": nanos(self.http_client_connect_timeout),
            "http_client_request_timeout": nanos(self.http_client_request_timeout),
            "http_client_tls_root_ca_file": self.http_client_tls_root_ca_file,
            "http_client_tls_cert": self.http_client_tls_cert,
            "http_client_tls_key": self.http_client_tls_key,
            "http_client_tls_insecure_skip_verify": self.http_client_tls_insecure_skip_verify,
            "graphite_url": url(&self.graphite_url),
            "proxy_graphite": self.proxy_graphite,
            "statsd_interval": nanos(self.statsd_interval),
            "statsd_prefix": self.statsd_prefix,
            "statsd_counter_format": self.statsd_counter_format,
            "statsd_gauge_format": self.statsd_gauge_format,
        })
    }
}
