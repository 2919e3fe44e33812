//! Each protocol's options, and what they come to together: the listeners and the gate.

use anyhow::ensure;
use clap::builder::BoolishValueParser;
use clap::{Args, Command};
use serde_json::{Map, Value};
use weirmq_access::{AccessOptions, AuthServers, GateSettings, Jwt, host_port};
use weirmq_nsq::{BuiltInLookupOptions, TlsRequired};

use crate::group::GroupOptions;

#[derive(Args, Clone)]
pub struct Protocols {
    #[command(flatten)]
    pub nsq: weirmq_nsq::Options,
    #[command(flatten)]
    pub lookupd: BuiltInLookupOptions,
    #[command(flatten)]
    pub kubemq: weirmq_kubemq::Options,
    #[command(flatten)]
    pub amqp: weirmq_amqp::Options,
    #[command(flatten)]
    pub admin: weirmq_admin::Options,
    #[command(flatten)]
    pub access: AccessOptions,
    #[command(flatten)]
    pub group: GroupOptions,
    /// Let other hosts in while there is no authentication, AMQP's guest included
    #[arg(long, env = "WEIR_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new(), help_heading = "Access")]
    pub allow_anonymous: bool,
}

impl Protocols {
    /// The flags that `weir serve` has and `nsqd` has not.
    pub fn beyond_nsqd() -> Command {
        let command = BuiltInLookupOptions::augment_args(Command::new(""));
        let command = weirmq_kubemq::Options::augment_args(GroupOptions::augment_args(command));
        weirmq_admin::Options::augment_args(weirmq_amqp::Options::augment_args(command))
    }

    /// A node that requires TLS opens plain AMQP only if that is given an address.
    pub fn choose_listeners(&mut self, bind: &str, as_nsqd: bool) -> anyhow::Result<()> {
        let Self { nsq, kubemq, amqp, admin, .. } = self;
        if as_nsqd {
            return Ok(());
        }
        ensure!(
            !admin.admin_tls || !nsq.tls_cert.is_empty(),
            "--admin-tls needs --tls-cert and --tls-key"
        );
        let needs_tls =
            nsq.tls_required != TlsRequired::False || !nsq.tls_client_auth_policy.is_empty();
        admin.admin_tls |= needs_tls && nsq.tls_required != TlsRequired::TcpHttps;
        if needs_tls && amqp.amqp_address.is_none() {
            amqp.amqp_address = Some(String::new());
            tracing::info!("plain AMQP would bypass TLS, and is off until given --amqp-address");
        }
        kubemq.kubemq_address.get_or_insert_with(|| host_port(bind, 50000));
        amqp.amqp_address.get_or_insert_with(|| host_port(bind, 5672));
        amqp.amqps_address.get_or_insert_with(|| host_port(bind, 5671));
        admin.admin_address.get_or_insert_with(|| host_port(bind, 4171));
        Ok(())
    }

    /// Under NSQ's program names, giving an address is consent enough.
    pub fn gate(
        &self,
        bind: &str,
        as_nsqd: bool,
        jwt: Option<Jwt>,
    ) -> anyhow::Result<GateSettings> {
        let nsq = &self.nsq;
        let auth_servers = AuthServers::new(&nsq.auth_http_addresses, nsq.http_client_timeouts());
        Ok(GateSettings {
            options: self.access.clone(),
            plain_users: self.amqp.amqp_user.clone(),
            jwt,
            auth_servers: auth_servers.map_err(anyhow::Error::msg)?,
            allow_anonymous: self.allow_anonymous || as_nsqd,
            own_hosts: vec![bind.into(), nsq.broadcast_address.clone()],
            bypass: self.group.bypass().filter(|_| !as_nsqd),
        })
    }

    /// Whether every client that comes by TLS has had its certificate checked, and NSQ's must.
    pub fn verifies_clients(&self) -> bool {
        self.nsq.tls_client_auth_policy == "require-verify"
            && self.nsq.tls_required != TlsRequired::TcpHttps
    }

    /// What `/config` answers for the protocols other than NSQ.
    pub fn config_keys(&self) -> Map<String, Value> {
        let all = [
            serde_json::to_value(&self.kubemq),
            serde_json::to_value(&self.amqp),
            serde_json::to_value(&self.admin),
            serde_json::to_value(&self.access),
            serde_json::to_value(&self.group),
            Ok(serde_json::json!({ "allow_anonymous": self.allow_anonymous })),
        ];
        all.into_iter()
            .flatten()
            .filter_map(|options| options.as_object().cloned())
            .flatten()
            .collect()
    }
}
