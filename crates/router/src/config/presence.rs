//! `[presence]`: where updates go, and how the SIP server hears of them.

use std::time::Duration;

use anyhow::Result;
use reqwest::Url;

use super::section::{Section, Setting};
use crate::http;
use crate::presence::{DatabaseUrl, Rules, Target};

pub struct Presence {
    pub db_url: Option<DatabaseUrl>,
    pub table: String,
    pub rpc_urls: Vec<Url>,
    pub publish_urls: Vec<Target>,
    pub server: SipServer,
    /// For a SIP server to answer a call or a PUBLISH.
    pub timeout: Duration,
    pub rules: Rules,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SipServer {
    Kamailio,
    OpenSips,
}

impl Default for Presence {
    fn default() -> Self {
        Self {
            db_url: None,
            table: "presentity".into(),
            rpc_urls: Vec::new(),
            publish_urls: Vec::new(),
            server: SipServer::Kamailio,
            timeout: Duration::from_secs(5),
            rules: Rules::default(),
        }
    }
}

impl Presence {
    pub(super) fn read(mut section: Section<'_>) -> Result<Self> {
        let (usual, file) = (Self::default(), section.file);
        let db_url =
            |url: &Setting<'_>| url.parse(|url| DatabaseUrl::parse(url, |path| file.beside(path)));
        let rpc_url = |url: &Setting<'_>| {
            url.parse(|url| {
                http::parse_url(url).ok_or("give a URL such as http://127.0.0.1:5071/RPC")
            })
        };
        let seconds = |seconds: &Setting<'_>| seconds.number(1..=i32::MAX as u64);
        let server =
            section.get("sip_server", |name| name.parse(sip_server))?.unwrap_or(usual.server);
        let publish_urls: Vec<_> = section
            .list("publish_url")
            .iter()
            .map(|url| url.parse(Target::parse))
            .collect::<Result<_>>()?;
        let rules = Rules {
            default_expires: section
                .get("default_expires", seconds)?
                .unwrap_or(usual.rules.default_expires),
            terminated_expires: section
                .get("terminated_expires", seconds)?
                .unwrap_or(usual.rules.terminated_expires),
            include_targets: section.get("pua_include_entity", Setting::flag)?.unwrap_or(true),
            longest_etag: if server == SipServer::OpenSips { 64 } else { usual.rules.longest_etag },
            fixed_ids: !publish_urls.is_empty(),
        };
        let presence = Self {
            db_url: section.get("db_url", db_url)?,
            table: section
                .get("presentity_table", |name| name.parse(table))?
                .unwrap_or(usual.table),
            rpc_urls: section.list("rpc_url").iter().map(rpc_url).collect::<Result<_>>()?,
            timeout: section.get("sip_timeout", Setting::time)?.unwrap_or(usual.timeout),
            publish_urls,
            server,
            rules,
        };
        section.finish().map(|()| presence)
    }

    pub fn takes_updates(&self) -> bool {
        self.db_url.is_some() || !self.publish_urls.is_empty()
    }
}

fn sip_server(name: &str) -> Result<SipServer, &'static str> {
    match name.to_ascii_lowercase().as_str() {
        "kamailio" => Ok(SipServer::Kamailio),
        "opensips" => Ok(SipServer::OpenSips),
        _ => Err("give \"kamailio\" or \"opensips\""),
    }
}

/// It is the one thing that reaches SQL other than as a parameter.
fn table(name: &str) -> Result<String, &'static str> {
    let is_plain = |part: &str| {
        !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let usable = name.splitn(2, '.').all(is_plain);
    usable.then(|| name.into()).ok_or("give TABLE or SCHEMA.TABLE, in letters, digits and _")
}
