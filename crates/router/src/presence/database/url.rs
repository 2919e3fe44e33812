//! `db_url`, as Kamailio and OpenSIPS write it.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;

const FORM: &str = "give sqlite:///PATH, postgres://USER:PASSWORD@HOST[:PORT]/DATABASE or \
                    mysql://USER:PASSWORD@HOST[:PORT]/DATABASE";
const POSTGRES_PARAMETERS: [&str; 6] =
    ["sslmode", "sslrootcert", "sslcert", "sslkey", "host", "options"];
const MYSQL_PARAMETERS: [&str; 5] = ["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket"];

#[derive(Clone)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
    MySql(Box<MySqlConnectOptions>),
}

impl DatabaseUrl {
    /// Errors do not repeat the URL. `relative` finds a file whose path is not absolute.
    pub fn parse(text: &str, relative: impl Fn(&str) -> PathBuf) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").ok_or(FORM)?;
        match scheme.to_ascii_lowercase().as_str() {
            // Kamailio's manual has three slashes before a path from the root, and its users four.
            "sqlite" => Ok(Self::Sqlite(match rest.trim_start_matches('/') {
                "" => return Err(FORM.into()),
                path if rest.starts_with('/') => format!("/{path}").into(),
                path => relative(path),
            })),
            "postgres" | "postgresql" => {
                let options: PgConnectOptions = server("postgres", rest, &POSTGRES_PARAMETERS)?;
                Ok(Self::Postgres(options.application_name("weir route").into()))
            }
            "mysql" | "mariadb" => {
                Ok(Self::MySql(Box::new(server("mysql", rest, &MYSQL_PARAMETERS)?)))
            }
            _ => Err(FORM.into()),
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }
}

/// The SIP servers take a login as it stands, with no escapes.
fn server<T: ConnectOptions>(scheme: &str, rest: &str, parameters: &[&str]) -> Result<T, String> {
    let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    let escaped = |part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string();
    let login = login.splitn(2, ':').map(escaped).collect::<Vec<_>>().join(":");
    let url = Url::parse(&format!("{scheme}://{login}@{place}")).map_err(|_| FORM)?;
    if url.path().len() < 2 {
        return Err(FORM.into());
    }
    if url.query_pairs().any(|(name, _)| !parameters.contains(&&*name)) {
        return Err(format!("after ? it takes only {}", parameters.join(", ")));
    }
    let options = T::from_url(&url).map_err(|error| error.to_string())?;
    Ok(options.disable_statement_logging())
}

/// With no password.
impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host, port, name) = match self {
            Self::Sqlite(path) => return path.display().fmt(f),
            Self::Postgres(at) => ("postgres", at.get_host(), at.get_port(), at.get_database()),
            Self::MySql(at) => ("mysql", at.get_host(), at.get_port(), at.get_database()),
        };
        write!(f, "{scheme}://{host}:{port}/{}", name.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kamailios_forms_are_read_and_shown_without_the_password() {
        let parse = |text| DatabaseUrl::parse(text, |path| PathBuf::from("/etc").join(path));
        for (text, shown) in [
            ("sqlite:////var/k.db", "/var/k.db"),
            ("sqlite:///var/k.db", "/var/k.db"),
            ("sqlite://k.db", "/etc/k.db"),
            (
                "postgres://kam:s@/e#c?t@db:5433/kamailio?sslmode=require",
                "postgres://db:5433/kamailio",
            ),
            ("MySQL://kam:secret@db/kamailio", "mysql://db:3306/kamailio"),
            ("mysql://db/kamailio", "mysql://db:3306/kamailio"),
        ] {
            assert_eq!(parse(text).unwrap().to_string(), shown);
        }
        for text in
            ["k.db", "redis://u:secret@h/1", "mysql://u:secret@h", "mysql://u:secret@h/d?x=secret"]
        {
            assert!(!parse(text).err().unwrap().contains("secret"));
        }
    }
}
