//! The SQL for the presentity table, in Kamailio's schema or OpenSIPS's.
//!
//! Routers take turns at a table under a lock, so what one reads still holds when it writes.

use std::fmt::Write;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::{HashMap, HashSet};
use sqlx::Result;

use super::DatabaseUrl;
use super::connection::{Connection, Found, Value, is_missing_column};
use super::plan::{Stamped, Stored};
use crate::event::Stamp;
use crate::presence::update::Presentity;
use crate::presence::{Package, bodies};

/// The most items in one statement. Smaller ones come in powers of two, so that few are prepared.
const MOST_ITEMS: usize = 128;
const KEY: [&str; 4] = ["username", "domain", "event", "etag"];
const REST: [&str; 5] = ["expires", "received_time", "body", "sender", "ruid"];
/// The key of PostgreSQL's advisory lock: "weir" in ASCII.
const LOCK: u32 = 0x7765_6972;

pub struct Table {
    connection: Connection,
    /// Quoted.
    name: String,
    /// Kamailio's has this column for a row's own id, in which routers leave their stamps.
    has_ruid: bool,
    statements: HashMap<(Statement, usize), Arc<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Statement {
    /// By this many columns of the key.
    Select(usize),
    Delete,
    Upsert,
}

impl Table {
    pub async fn open(url: &DatabaseUrl, name: &str) -> Result<Self> {
        let mut connection = Connection::open(url).await?;
        // A router that vanishes in the middle of a transaction must not keep the lock for long.
        let name = match connection {
            Connection::Sqlite(_) => format!("`{}`", name.replace('.', "`.`")),
            Connection::Postgres(_) => {
                connection.run("SET idle_in_transaction_session_timeout = '30s'").await?;
                // Kamailio does not quote it, and so has it in lower case.
                format!("\"{}\"", name.to_ascii_lowercase().replace('.', "\".\""))
            }
            Connection::MySql(_) => {
                connection.run("SET SESSION wait_timeout = 30").await?;
                format!("`{}`", name.replace('.', "`.`"))
            }
        };
        let probe =
            |columns: &[&str]| format!("SELECT {} FROM {name} WHERE 1 = 0", columns.join(", "));
        connection.run(probe(&[&["id"], &KEY[..], &REST[..4]].concat())).await?;
        let has_ruid = match connection.run(probe(&["ruid"])).await {
            Err(error) if is_missing_column(&error) => false,
            other => other.map(|_| true)?,
        };
        Ok(Self { connection, name, has_ruid, statements: HashMap::default() })
    }

    pub async fn begin(&mut self) -> Result<()> {
        let begin = match self.connection {
            Connection::Sqlite(_) => "BEGIN IMMEDIATE".into(),
            // The table is small when statements are first prepared, and a plan made for that
            // would go on reading all of it.
            Connection::Postgres(_) => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; \
                 SELECT pg_advisory_xact_lock({LOCK})"
            ),
            Connection::MySql(_) => {
                if self.connection.run("SELECT GET_LOCK('weir route', 20)").await? != Some(1) {
                    return Err(std::io::Error::other("another router holds the lock").into());
                }
                "START TRANSACTION".into()
            }
        };
        self.connection.run(begin).await.map(drop)
    }

    pub async fn commit(&mut self) -> Result<()> {
        let commit = match self.connection {
            Connection::MySql(_) => "COMMIT; DO RELEASE_LOCK('weir route')",
            _ => "COMMIT",
        };
        self.connection.run(commit).await.map(drop)
    }

    /// Every row that one of these might replace.
    pub async fn rows_for(&mut self, updates: &[Stamped<'_>]) -> Result<Vec<Stored>> {
        let (mut presentities, mut dialogs, mut seen) =
            (Vec::new(), Vec::new(), HashSet::default());
        for (_, update) in updates {
            let one_row = update.presentity.package == Package::Dialog && !update.flush;
            if seen.insert((&update.presentity, one_row.then_some(&update.etag))) {
                let values = if one_row { &mut dialogs } else { &mut presentities };
                values.extend(key_of(&update.presentity));
                values.extend(one_row.then_some(Value::Text(&update.etag)));
            }
        }
        let mut found = Vec::new();
        for (values, width) in [(presentities, 3), (dialogs, 4)] {
            for values in pieces(&values, width) {
                let sql = self.sql(Statement::Select(width), values.len() / width);
                self.connection.find(sql, values, &mut found).await?;
            }
        }
        Ok(found.into_iter().filter_map(stored).collect())
    }

    pub async fn delete(&mut self, ids: &[i64]) -> Result<()> {
        let values: Vec<_> = ids.iter().copied().map(Value::Integer).collect();
        self.execute(Statement::Delete, &values, 1).await
    }

    pub async fn upsert(&mut self, updates: &[Stamped<'_>]) -> Result<()> {
        let now = Stamp::at(SystemTime::now(), 0).seconds() as i64;
        let ruids: Vec<_> = updates.iter().map(|&(stamp, _)| ruid(stamp)).collect();
        let width = KEY.len() + self.rest().len();
        let mut values = Vec::with_capacity(width * updates.len());
        for ((_, update), ruid) in updates.iter().zip(&ruids) {
            values.extend(key_of(&update.presentity));
            values.extend([
                Value::Text(&update.etag),
                Value::Integer(update.expires_at(now)),
                Value::Integer(now),
                Value::Bytes(update.body.as_bytes()),
                Value::Text(&update.sender),
            ]);
            values.extend(self.has_ruid.then_some(Value::Text(ruid)));
        }
        self.execute(Statement::Upsert, &values, width).await
    }

    fn rest(&self) -> &'static [&'static str] {
        if self.has_ruid { &REST } else { &REST[..4] }
    }

    async fn execute(
        &mut self,
        statement: Statement,
        values: &[Value<'_>],
        width: usize,
    ) -> Result<()> {
        for values in pieces(values, width) {
            let sql = self.sql(statement, values.len() / width);
            self.connection.execute(sql, values).await?;
        }
        Ok(())
    }

    fn sql(&mut self, statement: Statement, items: usize) -> Arc<str> {
        if let Some(sql) = self.statements.get(&(statement, items)) {
            return sql.clone();
        }
        let mut sql = self.spell(statement, items);
        if matches!(self.connection, Connection::Postgres(_)) {
            sql = numbered(&sql);
        }
        self.statements.entry((statement, items)).or_insert(sql.into()).clone()
    }

    fn spell(&self, statement: Statement, items: usize) -> String {
        let (table, key) = (&self.name, KEY.join(", "));
        let is_mysql = matches!(self.connection, Connection::MySql(_));
        let each = |item: &str, between| vec![item; items].join(between);
        match statement {
            Statement::Select(width) => {
                let id = if is_mysql { "CAST(id AS SIGNED)" } else { "CAST(id AS BIGINT)" };
                let ruid = if self.has_ruid { "ruid" } else { "''" };
                let test = each(&format!("({} = ?)", KEY[..width].join(" = ? AND ")), " OR ");
                format!("SELECT {id}, {key}, {ruid}, body FROM {table} WHERE {test}")
            }
            Statement::Delete => format!("DELETE FROM {table} WHERE id IN ({})", each("?", ", ")),
            Statement::Upsert => {
                let rest = self.rest();
                let row = format!("({})", vec!["?"; KEY.len() + rest.len()].join(", "));
                let set = |column: &&str| match is_mysql {
                    true => format!("{column} = VALUES({column})"),
                    false => format!("{column} = excluded.{column}"),
                };
                let otherwise = match is_mysql {
                    true => "ON DUPLICATE KEY UPDATE".into(),
                    false => format!("ON CONFLICT ({key}) DO UPDATE SET"),
                };
                format!(
                    "INSERT INTO {table} ({key}, {}) VALUES {} {otherwise} {}",
                    rest.join(", "),
                    each(&row, ", "),
                    rest.iter().map(set).collect::<Vec<_>>().join(", ")
                )
            }
        }
    }
}

fn key_of(presentity: &Presentity) -> [Value<'_>; 3] {
    [&presentity.username, &presentity.domain, presentity.package.name()].map(Value::Text)
}

/// The values of one statement after another, at `width` to an item.
fn pieces<T>(mut values: &[T], width: usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let items = 1 << (values.len() / width).min(MOST_ITEMS).checked_ilog2()?;
        values.split_off(..items * width)
    })
}

/// With `$1`, `$2` and so on for each `?`.
fn numbered(sql: &str) -> String {
    let mut parts = sql.split('?');
    let mut numbered = parts.next().unwrap_or_default().to_owned();
    (1..).zip(parts).for_each(|(number, part)| _ = write!(numbered, "${number}{part}"));
    numbered
}

/// The column is unique, and one message may write several rows.
fn ruid(stamp: Stamp) -> String {
    format!("weir-{:x}-{:x}-{:x}", stamp.nanos, stamp.sequence, fastrand::u64(..))
}

fn stamp_in(ruid: &str) -> Option<Stamp> {
    let mut numbers =
        ruid.strip_prefix("weir-")?.split('-').map(|hex| u64::from_str_radix(hex, 16).ok());
    Some(Stamp { nanos: numbers.next()??, sequence: numbers.next()?? })
}

fn stored((id, [username, domain, event, etag, ruid], body): Found) -> Option<Stored> {
    let package = Package::parse(&event)?;
    Some(Stored {
        id,
        presentity: Presentity { username, domain, package },
        etag,
        stamp: stamp_in(&ruid),
        terminated: package == Package::Dialog && bodies::is_terminated(&body),
    })
}
