//! `weir users`.

use std::io::{BufRead, IsTerminal, Read};

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Admin, Query, items};
use super::table::table;

#[derive(Debug, clap::Subcommand)]
pub enum Users {
    /// Show users, their rights and their tokens' ids
    List(Admin),
    /// Add a user, and print a token for them. The first turns authentication on
    Add {
        #[command(flatten)]
        user: User,
        /// Ask for a password, or read it from stdin, in place of making a token
        #[arg(long, help_heading = None)]
        password: bool,
        #[command(flatten)]
        rights: Rights,
    },
    /// Give a user more rights; their connections end, and come back with them
    Grant(Change),
    /// Take rights away, by the patterns that gave them
    Deny(Change),
    /// Ask for a user's new password, or read it from stdin
    Password(User),
    /// Print one more token for a user
    Token(User),
    /// Withdraw a token, and end the connections that use it
    Revoke {
        #[command(flatten)]
        user: User,
        /// The token's id, as `weir users list` shows it
        #[arg(help_heading = None)]
        id: String,
    },
    /// Delete a user, and end their connections
    Delete {
        #[command(flatten)]
        user: User,
        /// Delete the last user, which lets anyone in again
        #[arg(long, help_heading = None)]
        reopen: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct User {
    /// The user's name
    name: String,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Debug, clap::Args)]
pub struct Change {
    #[command(flatten)]
    user: User,
    #[command(flatten)]
    rights: Rights,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Rights, each repeatable")]
pub struct Rights {
    /// Consume, browse and see statistics. In a pattern * is any text, and re: starts a regex
    #[arg(long, value_name = "PATTERN")]
    read: Vec<String>,
    /// Publish
    #[arg(long, value_name = "PATTERN")]
    write: Vec<String>,
    /// Both, and manage; '*' adds users and the node itself
    #[arg(long = "admin", id = "admin_right", value_name = "PATTERN")]
    admin: Vec<String>,
    /// Mean this vhost alone [default: all]
    #[arg(long, visible_alias = "namespace", value_name = "NAME")]
    vhost: Option<String>,
}

impl Rights {
    fn grants(&self) -> Vec<Value> {
        let all = [("read", &self.read), ("write", &self.write), ("admin", &self.admin)];
        let pairs =
            all.into_iter().flat_map(|(right, all)| all.iter().map(move |one| (right, one)));
        let grant = |(right, pattern)| match &self.vhost {
            Some(vhost) => json!({ "right": right, "pattern": pattern, "vhost": vhost }),
            None => json!({ "right": right, "pattern": pattern }),
        };
        pairs.map(grant).collect()
    }
}

fn described(grant: &Value) -> String {
    let text = |key| grant[key].as_str();
    let place = text("vhost").map(|vhost| format!(" in {vhost}")).unwrap_or_default();
    format!("{} {}{place}", text("right").unwrap_or_default(), text("pattern").unwrap_or_default())
}

/// Never from a flag, which `ps` and the shell's history would show.
fn read_password() -> anyhow::Result<String> {
    let (stdin, mut password) = (std::io::stdin(), String::new());
    if stdin.is_terminal() {
        let terminal = console::Term::stderr();
        let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
        password = ask("Password: ")?;
        ensure!(password == ask("Again: ")?, "the two differ");
    } else {
        stdin.lock().take(4096).read_line(&mut password).context("cannot read the password")?;
    }
    let password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "the password is empty");
    Ok(password.into())
}

impl User {
    fn query(&self) -> Query {
        Query::default().and("name", &self.name)
    }

    /// Prints a token that the reply has, alone, so that a script can take it.
    async fn call(
        &self,
        method: Method,
        path: &str,
        query: Query,
        body: Value,
    ) -> anyhow::Result<()> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = self.admin.open()?.call(method, path, &query, body).await?;
        let token = reply["token"].as_str().unwrap_or_default();
        self.admin.print(&reply, || token.escape_debug().to_string())
    }

    /// `only` says whether the user must be `new` or `existing`.
    async fn put(&self, only: &str, fields: Value) -> anyhow::Result<()> {
        self.call(Method::PUT, "user", self.query().and("only", only), fields).await
    }
}

impl Change {
    async fn run(self, gives: bool) -> anyhow::Result<()> {
        let (user, named) = (self.user, self.rights.grants());
        ensure!(!named.is_empty(), "name a right with --read, --write or --admin");
        let mut grants =
            items(&user.admin.open()?.get("user", &user.query()).await?["grants"]).to_vec();
        for grant in named {
            let had = grants.contains(&grant);
            ensure!(gives || had, "{} has no grant \"{}\"", user.name, described(&grant));
            match gives {
                true => grants.extend((!had).then_some(grant)),
                false => grants.retain(|other| *other != grant),
            }
        }
        user.put("existing", json!({ "grants": grants })).await
    }
}

async fn list(admin: Admin) -> anyhow::Result<()> {
    let reply = admin.open()?.get("users", &Query::default().and("limit", 0)).await?;
    let row = |user: &Value| {
        let mut row = user.clone();
        row["grants"] = items(&user["grants"]).iter().map(described).collect();
        row["tokens"] = items(&user["tokens"]).iter().map(|token| token["id"].clone()).collect();
        row
    };
    let columns = [
        ("USER", "name"),
        ("RIGHTS", "grants"),
        ("PASSWORD", "has_password"),
        ("TOKENS", "tokens"),
        ("FROM A FLAG", "fixed"),
        ("CLIENTS", "clients"),
    ];
    admin.print(&reply, || {
        table(&columns, &items(&reply["items"]).iter().map(row).collect::<Vec<_>>())
    })
}

impl Users {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::List(admin) => list(admin).await,
            Self::Add { user, password, rights } => {
                let password = password.then(read_password).transpose()?;
                let fields = json!({ "grants": rights.grants(), "token": password.is_none(), "password": password });
                user.put("new", fields).await
            }
            Self::Grant(change) => change.run(true).await,
            Self::Deny(change) => change.run(false).await,
            Self::Password(user) => {
                user.put("existing", json!({ "password": read_password()? })).await
            }
            Self::Token(user) => user.call(Method::POST, "token", user.query(), Value::Null).await,
            Self::Revoke { user, id } => {
                user.call(Method::DELETE, "token", user.query().and("id", id), Value::Null).await
            }
            Self::Delete { user, reopen } => {
                user.call(Method::DELETE, "user", user.query().and("reopen", reopen), Value::Null)
                    .await
            }
        }
    }
}
