//! What a gate is made from.

use clap::Args;
use clap::builder::TypedValueParser;
use serde::Serialize;

use super::{AuthServers, Jwt, users};

const ACCESS: &str = "Access";

#[derive(Args, Clone, Default, Serialize)]
#[group(id = "access")]
pub struct AccessOptions {
    /// A user with every right, who is not stored; repeatable. Every client must then log in
    #[arg(long, env = "WEIR_ADMIN_USER", hide_env_values = true, value_name = "NAME:PASSWORD",
        value_parser = NameAndPassword, help_heading = ACCESS)]
    #[serde(skip)]
    pub admin_user: Vec<(String, String)>,
    /// A name that HTTP requests may come by, as through a proxy; repeatable
    #[arg(long, value_name = "HOST", help_heading = ACCESS)]
    pub allow_host: Vec<String>,
}

/// Parses `NAME:PASSWORD`. Unlike clap's own complaints, its do not quote the value.
#[derive(Clone)]
pub struct NameAndPassword;

impl TypedValueParser for NameAndPassword {
    type Value = (String, String);

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let parts = value.to_str().and_then(|text| text.split_once(':'));
        let parts = parts.filter(|(_, password)| !password.is_empty());
        let user = parts.ok_or("it must be NAME:PASSWORD".into()).and_then(|(name, password)| {
            users::check_name(name).map(|()| (name.into(), password.into()))
        });
        user.map_err(|why| {
            let flag = arg.and_then(clap::Arg::get_long).unwrap_or_default();
            let kind = clap::error::ErrorKind::ValueValidation;
            command.clone().error(kind, format!("invalid value for --{flag}: {why}"))
        })
    }
}

#[derive(Clone, Default)]
pub struct GateSettings {
    pub options: AccessOptions,
    /// Names and passwords. They have every right but that of managing users.
    pub plain_users: Vec<(String, String)>,
    pub jwt: Option<Jwt>,
    pub auth_servers: Option<AuthServers>,
    /// Other hosts may come in while there is no authentication.
    pub allow_anonymous: bool,
    /// Names that the node goes by, besides the machine's.
    pub own_hosts: Vec<String>,
    /// Tells of a way in that no login would close, and so keeps authentication off.
    pub bypass: Option<&'static str>,
}

impl GateSettings {
    pub(super) fn has_authorities(&self) -> bool {
        self.jwt.is_some() || self.auth_servers.is_some()
    }
}
