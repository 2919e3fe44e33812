//! Each protocol's options, and which listeners they leave open.

use clap::{Args, Command};
use serde_json::{Map, Value};
use weirmq_access::host_port;
use weirmq_nsq::{BuiltInLookupOptions, TlsRequired};

#[derive(Args)]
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
}

impl Protocols {
    /// The flags that `weir serve` has and `nsqd` has not.
    pub fn beyond_nsqd() -> Command {
        let command = BuiltInLookupOptions::augment_args(Command::new(""));
        let command = weirmq_kubemq::Options::augment_args(command);
        weirmq_admin::Options::augment_args(weirmq_amqp::Options::augment_args(command))
    }

    /// Every protocol reaches the same messages. So once one asks clients to prove who they are,
    /// those that do not open only the addresses that are given.
    pub fn choose_listeners(&mut self, bind: &str, as_nsqd: bool) {
        let Self { nsq, lookupd, kubemq, amqp, admin } = self;
        if as_nsqd {
            return;
        }
        let (by_auth, by_jwt) =
            (!nsq.auth_http_addresses.is_empty(), kubemq.kubemq_jwt_key.is_some());
        let by_users = !amqp.amqp_user.is_empty();
        let needs_tls =
            nsq.tls_required != TlsRequired::False || !nsq.tls_client_auth_policy.is_empty();
        // As in nsqd, AUTH alone leaves HTTP open.
        let (any, beyond_nsq) = (by_auth || by_jwt || by_users, by_jwt || by_users);
        let mut closed = Vec::new();
        for (flag, address, bypasses) in [
            ("tcp-address", &mut nsq.tcp_address, any && !by_auth),
            ("http-address", &mut nsq.http_address, beyond_nsq),
            ("https-address", &mut nsq.https_address, beyond_nsq),
            ("discovery-tcp-address", &mut lookupd.discovery_tcp_address, beyond_nsq),
            ("discovery-http-address", &mut lookupd.discovery_http_address, beyond_nsq),
            ("kubemq-address", &mut kubemq.kubemq_address, any && !by_jwt),
            ("amqp-address", &mut amqp.amqp_address, (any && !by_users) || needs_tls),
            ("amqps-address", &mut amqp.amqps_address, any && !by_users),
            ("admin-address", &mut admin.admin_address, any || needs_tls),
        ] {
            if bypasses && address.is_none() {
                *address = Some(String::new());
                closed.push(flag);
            }
        }
        if !closed.is_empty() {
            tracing::info!(
                "listeners that would bypass authentication or TLS are off until given an address: --{}",
                closed.join(", --")
            );
        }
        kubemq.kubemq_address.get_or_insert_with(|| host_port(bind, 50000));
        amqp.amqp_address.get_or_insert_with(|| host_port(bind, 5672));
        amqp.amqps_address.get_or_insert_with(|| host_port(bind, 5671));
        admin.admin_address.get_or_insert_with(|| host_port(bind, 4171));
    }

    /// What `/config` answers for the protocols other than NSQ.
    pub fn config_keys(&self) -> Map<String, Value> {
        let all = [
            serde_json::to_value(&self.kubemq),
            serde_json::to_value(&self.amqp),
            serde_json::to_value(&self.admin),
        ];
        all.into_iter()
            .flatten()
            .filter_map(|options| options.as_object().cloned())
            .flatten()
            .collect()
    }
}
