//! The SQL that finds a filter's events.
//!
//! Most filters ask for the newest of several lists, such as those of a thousand authors. To read them all
//! and sort would take longer the more is stored. So the first few of each list are read, which shows a
//! date that the answer does not reach below, and only the lists that are still above it are read on.
//! Where the lists are many, the newest events of all are looked through first, and often suffice.

use nostr_sansio::store::backend::Conditions;

use crate::statement::{Statement, bytes_of, signed};
use crate::words;

/// Up to this many pairs of an author and a kind are lists of their own.
const MAX_PAIRS: usize = 4_096;
/// A page has no more records once they sum to this.
const PAGE_BYTES: usize = 1 << 20;
/// How many pages' worth are read from all lists together, to find the date.
const SAMPLE: usize = 2;
/// How many of the newest events can be looked through in the time that it takes to open a list.
const EVENTS_PER_LIST: usize = 6;
/// A search looks through this many of the newest events for each that it wants, up to a bound.
const EVENTS_PER_HIT: usize = 128;
const MAX_LOOKED_THROUGH: usize = 8_192;

/// Its rows are each event's date, ID, summary, and record if that is needed and fits.
pub(crate) fn select(conditions: &Conditions<'_>) -> Statement {
    let mut plan = Plan::new(conditions);
    let found = match plan.lists() {
        Some(lists) if conditions.authors.is_some() && lists.count > 2 * conditions.count => {
            plan.try_the_newest(&lists)
        }
        Some(lists) => plan.merge(&lists),
        None if conditions.words.is_empty() => plan.join(),
        None => plan.search(),
    };
    let record = if conditions.needs_records {
        let before = "sum(length(record)) OVER (ORDER BY created_at DESC, id) - length(record)";
        format!("CASE WHEN {before} < {PAGE_BYTES} THEN record END")
    } else {
        "NULL::bytea".into()
    };
    plan.statement.sql = format!(
        "SELECT created_at, id, summary, {record} FROM ({found}) found,
         LATERAL (SELECT summary, record FROM nostr_events e WHERE e.id = found.id LIMIT 1) event
         ORDER BY created_at DESC, id"
    );
    plan.statement
}

struct Plan<'a> {
    conditions: &'a Conditions<'a>,
    statement: Statement,
    since: String,
    /// The condition that a row `x` comes no earlier than the page's start.
    start: String,
}

/// Lists that each have an index in the order of the answer.
struct Lists {
    /// A table `l` with a row for each, and the names of its columns.
    names: String,
    columns: &'static str,
    count: usize,
    /// The rows `x` of the list `l`.
    rows: String,
}

impl<'a> Plan<'a> {
    fn new(conditions: &'a Conditions<'a>) -> Self {
        let mut statement = Statement::default();
        let since = statement.bind(signed(conditions.since));
        let until = statement.bind(signed(conditions.until));
        let id = statement.bind(bytes_of(&conditions.first_id));
        let start = format!("x.created_at <= {until} AND (x.created_at < {until} OR x.id >= {id})");
        Self { conditions, statement, since, start }
    }

    /// `None` if the filter has no list, or has conditions of which only statistics can tell the rarest.
    fn lists(&mut self) -> Option<Lists> {
        let Conditions { ids, authors, kinds, ref tags, .. } = *self.conditions;
        let (names, columns, count, rows) = match (ids, tags.as_slice(), authors, kinds) {
            _ if !self.conditions.words.is_empty() => return None,
            (None, [tags], None, _) => {
                let rows = format!("nostr_tags x WHERE x.tag = l.tag{}", self.and_kinds());
                (format!("unnest({})", self.tags(tags)), "tag", tags.len(), rows)
            }
            (None, [], Some(authors), Some(kinds))
                if kinds.len() == 1 || authors.len() * kinds.len() <= MAX_PAIRS =>
            {
                let (keys, numbers) = (self.keys(authors), self.kinds(kinds));
                let names = format!("(SELECT * FROM unnest({keys}) a, unnest({numbers}) k)");
                let rows = "nostr_events x WHERE x.author = l.author AND x.kind = l.kind".into();
                (names, "author, kind", authors.len() * kinds.len(), rows)
            }
            (None, [], Some(authors), _) => {
                let rows = format!("nostr_events x WHERE x.author = l.author{}", self.and_kinds());
                (format!("unnest({})", self.keys(authors)), "author", authors.len(), rows)
            }
            (None, [], None, Some(kinds)) => {
                let rows = "nostr_events x WHERE x.kind = l.kind".into();
                (format!("unnest({})", self.kinds(kinds)), "kind", kinds.len(), rows)
            }
            _ => return None,
        };
        Some(Lists { names: format!("{names} l({columns})"), columns, count, rows })
    }

    fn merge(&self, Lists { names, columns, count: lists, rows }: &Lists) -> String {
        let count = self.conditions.count;
        let few = count.min((SAMPLE * count).div_ceil(*lists).max(2));
        let first = self.newest(rows, &self.since, few);
        if few == count {
            return format!(
                "SELECT DISTINCT x.* FROM {names}, LATERAL ({first}) x
                 ORDER BY created_at DESC, id LIMIT {count}"
            );
        }
        let (since, floor) = (&self.since, "(SELECT since FROM floor)");
        let rest = self.newest(rows, floor, count);
        format!(
            "WITH heads AS MATERIALIZED (SELECT * FROM {names}, LATERAL ({first}) x),
             floor AS MATERIALIZED (SELECT coalesce((
                 SELECT created_at FROM (SELECT DISTINCT created_at, id FROM heads) heads
                 ORDER BY created_at DESC OFFSET {count} - 1 LIMIT 1), {since}) AS since),
             longer AS (SELECT {columns} FROM heads WHERE created_at >= {floor}
                 GROUP BY {columns} HAVING count(*) = {few})
             SELECT created_at, id FROM heads WHERE created_at >= {floor}
             UNION SELECT x.* FROM longer l, LATERAL ({rest}) x
             ORDER BY created_at DESC, id LIMIT {count}"
        )
    }

    /// PostgreSQL runs only the half whose condition holds.
    fn try_the_newest(&mut self, lists: &Lists) -> String {
        let Conditions { authors, count, .. } = *self.conditions;
        let (authors, kinds) = (self.keys(authors.unwrap_or_default()), self.and_kinds());
        let (since, start, most) = (&self.since, &self.start, lists.count * EVENTS_PER_LIST);
        format!(
            "WITH recent AS MATERIALIZED (
                 SELECT created_at, id FROM (
                     SELECT created_at, id, author, kind FROM nostr_events x
                     WHERE x.created_at >= {since} AND {start} ORDER BY created_at DESC, id LIMIT {most}
                 ) x WHERE x.author = ANY({authors}){kinds} ORDER BY created_at DESC, id LIMIT {count})
             SELECT * FROM recent WHERE (SELECT count(*) FROM recent) = {count}
             UNION ALL SELECT * FROM ({}) merged WHERE (SELECT count(*) FROM recent) < {count}",
            self.merge(lists)
        )
    }

    /// The word index knows no order, so it has to give every hit. That is quick for rare words, and common
    /// ones are found among the newest events. `OFFSET 0` keeps PostgreSQL from trying a kind's or the dates'
    /// index instead, which for a rare word would read every event.
    fn search(&mut self) -> String {
        let Conditions { ref words, count, .. } = *self.conditions;
        let query = self.statement.bind(words::query(words));
        let (kinds, keys) = (self.and_kinds(), self.and_keys());
        let (since, start) = (&self.since, &self.start);
        let most = MAX_LOOKED_THROUGH.min(count * EVENTS_PER_HIT);
        format!(
            "WITH recent AS MATERIALIZED (
                 SELECT created_at, id FROM (
                     SELECT * FROM nostr_events x
                     WHERE x.created_at >= {since} AND {start} ORDER BY created_at DESC, id LIMIT {most}
                 ) x WHERE x.words @@ {query}::tsquery{kinds}{keys} ORDER BY created_at DESC, id LIMIT {count})
             SELECT * FROM recent WHERE (SELECT count(*) FROM recent) = {count}
             UNION ALL SELECT * FROM (
                 SELECT created_at, id FROM (
                     SELECT created_at, id, kind FROM nostr_events x
                     WHERE x.words @@ {query}::tsquery{keys} OFFSET 0
                 ) x WHERE x.created_at >= {since} AND {start}{kinds} ORDER BY created_at DESC, id LIMIT {count}
             ) newest WHERE (SELECT count(*) FROM recent) < {count}"
        )
    }

    /// All conditions in one join, whose order is PostgreSQL's to choose.
    fn join(&mut self) -> String {
        let rows = format!("nostr_events x WHERE true{}{}", self.and_kinds(), self.and_keys());
        self.newest(&rows, &self.since, self.conditions.count)
    }

    /// The conditions on the ID, the author and the tags of a row `x`.
    fn and_keys(&mut self) -> String {
        let Conditions { ids, authors, tags, .. } = self.conditions;
        let mut all = String::new();
        for (column, keys) in [("id", ids), ("author", authors)] {
            if let Some(keys) = keys {
                all += &format!(" AND x.{column} = ANY({})", self.keys(keys));
            }
        }
        for tags in tags {
            all += &format!(
                " AND EXISTS (SELECT FROM nostr_tags t
                  WHERE t.tag = ANY({}) AND t.created_at = x.created_at AND t.id = x.id)",
                self.tags(tags)
            );
        }
        all
    }

    fn newest(&self, rows: &str, since: &str, count: usize) -> String {
        format!(
            "SELECT x.created_at, x.id FROM {rows} AND x.created_at >= {since} AND {}
             ORDER BY x.created_at DESC, x.id LIMIT {count}",
            self.start
        )
    }

    fn and_kinds(&mut self) -> String {
        let Some(kinds) = self.conditions.kinds else { return String::new() };
        format!(" AND x.kind = ANY({})", self.kinds(kinds))
    }

    fn kinds(&mut self, kinds: &[u16]) -> String {
        self.statement.bind(Vec::from_iter(kinds.iter().copied().map(i32::from)))
    }

    fn keys(&mut self, keys: &[[u8; 32]]) -> String {
        self.statement.bind(Vec::from_iter(keys.iter().map(|key| key.to_vec())))
    }

    fn tags(&mut self, tags: &[u64]) -> String {
        self.statement.bind(Vec::from_iter(tags.iter().copied().map(signed)))
    }
}
