//! One connection to any of the three databases, and what their errors mean for a message.

use std::sync::Arc;
use std::time::Duration;

use sqlx::mysql::MySqlDatabaseError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteError, SqliteJournalMode};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Error, MySqlConnection, PgConnection, Result, Row,
    SqliteConnection,
};

use super::DatabaseUrl;
use crate::fault::Fault;

pub enum Connection {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// A row of a query whose columns are an integer, five of text and one of bytes.
pub type Found = (i64, [String; 5], Vec<u8>);

/// The same code for each driver's own types.
macro_rules! with_driver {
    ($self:ident, $driver:ident => $code:expr) => {
        match $self {
            Self::Sqlite($driver) => $code,
            Self::Postgres($driver) => $code,
            Self::MySql($driver) => $code,
        }
    };
}

macro_rules! bound {
    ($sql:expr, $values:expr) => {
        $values.iter().fold(sqlx::query(AssertSqlSafe($sql)), |query, value| match *value {
            Value::Integer(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    };
}

impl Connection {
    pub async fn open(url: &DatabaseUrl) -> Result<Self> {
        Ok(match url {
            // In any other mode, a server that reads during a commit sends an empty NOTIFY.
            DatabaseUrl::Sqlite(path) => Self::Sqlite(
                SqliteConnectOptions::new()
                    .filename(path)
                    .journal_mode(SqliteJournalMode::Wal)
                    .busy_timeout(Duration::from_secs(2))
                    .pragma("cache_size", "-16384")
                    .pragma("wal_autocheckpoint", "8192")
                    .pragma("temp_store", "memory")
                    .row_buffer_size(4096)
                    .disable_statement_logging()
                    .connect()
                    .await?,
            ),
            DatabaseUrl::Postgres(options) => Self::Postgres(options.connect().await?),
            DatabaseUrl::MySql(options) => Self::MySql(options.connect().await?),
        })
    }

    /// For statements with no parameters. Returns the first column of the first row, if any.
    pub async fn run(&mut self, sql: impl Into<Arc<str>>) -> Result<Option<i64>> {
        let statements = sqlx::raw_sql(AssertSqlSafe(sql.into()));
        with_driver!(self, driver => {
            let rows = statements.fetch_all(driver).await?;
            Ok(rows.first().and_then(|row| row.try_get_unchecked(0).ok()))
        })
    }

    pub async fn execute(&mut self, sql: Arc<str>, values: &[Value<'_>]) -> Result<()> {
        with_driver!(self, driver => bound!(sql, values).execute(driver).await.map(drop))
    }

    pub async fn find(
        &mut self,
        sql: Arc<str>,
        values: &[Value<'_>],
        found: &mut Vec<Found>,
    ) -> Result<()> {
        with_driver!(self, driver => for row in bound!(sql, values).fetch_all(driver).await? {
            // Another program's rows may hold NULL, or text that is not UTF-8.
            let bytes = |column| row.try_get_unchecked::<Option<Vec<u8>>, _>(column).map(Option::unwrap_or_default);
            let text = |column| bytes(column).map(|text| String::from_utf8(text).unwrap_or_default());
            found.push((row.try_get_unchecked(0)?, [text(1)?, text(2)?, text(3)?, text(4)?, text(5)?], bytes(6)?));
        });
        Ok(())
    }
}

pub fn cause(error: &Error) -> String {
    match error {
        Error::Database(answer) => answer.message().into(),
        Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}

fn sqlite_code(error: &Error) -> Option<u32> {
    let answer = error.as_database_error()?;
    answer.try_downcast_ref::<SqliteError>()?;
    Some(answer.code()?.parse::<u32>().ok()? & 0xff)
}

pub fn is_busy(error: &Error) -> bool {
    matches!(sqlite_code(error), Some(5 | 6))
}

pub fn is_missing_column(error: &Error) -> bool {
    error.as_database_error().is_some_and(|answer| {
        matches!(answer.code().as_deref(), Some("42703" | "42S22"))
            || answer.message().starts_with("no such column")
    })
}

/// Only an objection to the values counts against a message. All else is an outage: a full disk,
/// a read-only replica and a missing right stop every message alike.
pub fn judge(error: &Error) -> Fault {
    let Some(answer) = error.as_database_error() else { return Fault::Outage(cause(error)) };
    let mysql = answer.try_downcast_ref::<MySqlDatabaseError>().map(MySqlDatabaseError::number);
    let about_values = match (sqlite_code(error), answer.code()) {
        // Too big, against a constraint, or of the wrong type.
        (Some(code), _) => matches!(code, 18..=20),
        // Characters that the column's character set lacks.
        _ if matches!(mysql, Some(1267 | 1270 | 1271 | 1300 | 1366 | 3819 | 3854 | 3988)) => true,
        // SQLSTATE's classes for data, constraints, and what a trigger raises.
        (None, state) => {
            state.is_some_and(|state| matches!(state.get(..2), Some("22" | "23" | "45" | "P0")))
        }
    };
    if about_values {
        Fault::Failed(format!("the database refused the row: {}", cause(error)))
    } else {
        Fault::Outage(cause(error))
    }
}
