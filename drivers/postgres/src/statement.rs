//! SQL, and the values that go with it. No value is ever written into the text.

use nostr_sansio::EventId;
use tokio_postgres::types::{ToSql, Type};

#[derive(Debug, Default)]
pub(crate) struct Statement {
    pub(crate) sql: String,
    values: Vec<(Box<dyn ToSql + Sync>, Type)>,
}

impl Statement {
    pub(crate) fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), values: Vec::new() }
    }

    /// Gives the next of `$1`, `$2` and so on its value.
    pub(crate) fn with(mut self, value: impl Value) -> Self {
        self.bind(value);
        self
    }

    /// Likewise, and returns its name.
    pub(crate) fn bind<V: Value>(&mut self, value: V) -> String {
        self.values.push((Box::new(value), V::TYPE));
        format!("${}", self.values.len())
    }

    pub(crate) fn values(&self) -> Vec<(&(dyn ToSql + Sync), Type)> {
        self.values.iter().map(|(value, sort)| (&**value, sort.clone())).collect()
    }
}

/// With its type given, a statement takes one round trip and not two.
pub(crate) trait Value: ToSql + Sync + 'static {
    const TYPE: Type;
}

macro_rules! values {
    ($($rust:ty => $sql:ident,)+) => {$(impl Value for $rust { const TYPE: Type = Type::$sql; })+};
}

values! {
    i32 => INT4,
    i64 => INT8,
    f64 => FLOAT8,
    String => TEXT,
    Vec<u8> => BYTEA,
    Vec<i32> => INT4_ARRAY,
    Vec<i64> => INT8_ARRAY,
    Vec<String> => TEXT_ARRAY,
    Vec<Vec<u8>> => BYTEA_ARRAY,
    Vec<Option<Vec<u8>>> => BYTEA_ARRAY,
}

/// SQL has no unsigned numbers. No date or size that is stored comes near the limit.
pub(crate) fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub(crate) fn bytes_of(id: &EventId) -> Vec<u8> {
    id.as_bytes().to_vec()
}
