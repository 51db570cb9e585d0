//! The SQL views. The rows as they are stored are in the schema `stored`. A view is planned when it is first named.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::TimestampMicrosecondType;
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::Result;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::MemTable;
use testlake_lake::Kind;
use testlake_proto::{TextTest, Timestamp};

use crate::analyses::{self, View};
use crate::cells::Row;
use crate::conditions::{ATTEMPT_KEY, condition};
use crate::engine::{Session, Version, external};
use crate::locators;
use crate::scan::{Sieve, converted};
use crate::sql::{Files, table_schema};
use crate::unresolved::Unresolved;

pub(crate) const CATALOG: &str = "testlake";
pub(crate) const SCHEMAS: [&str; 2] = ["public", "stored"];

/// An attempt that is silent for longer was interrupted.
const SILENCE_SECONDS: i64 = 3600;

#[derive(Clone, Copy)]
enum Definition {
    Files(&'static [Kind]),
    Query(fn() -> String),
    /// A small one, which this process runs once. Ballista fails on a window over rows in memory.
    Collected(fn() -> String),
    /// These three depend on the open rows that have no result.
    Attempts,
    Interrupted,
    Unresolved,
}

const DEFINITIONS: [(&str, Definition); 13] = [
    ("public.runs", Definition::Query(|| include_str!("sql/runs.sql").into())),
    ("public.attempts", Definition::Attempts),
    ("public.locators", Definition::Query(|| locators::of("true"))),
    ("public.steps", Definition::Files(&[Kind::Step])),
    ("public.captures", Definition::Files(&[Kind::Capture])),
    ("public.rejects", Definition::Files(&[Kind::Reject])),
    ("stored.sources", Definition::Query(|| include_str!("sql/sources.sql").into())),
    ("stored.unresolved_rows", Definition::Unresolved),
    ("stored.unresolved_attempts", Definition::Collected(unresolved_attempts)),
    ("stored.interrupted_attempts", Definition::Interrupted),
    ("stored.runs", Definition::Files(&[Kind::Run, Kind::RunUpdate])),
    ("stored.attempts", Definition::Files(&[Kind::Attempt])),
    ("stored.open_attempts", Definition::Files(&[Kind::OpenAttempt])),
];

pub(crate) fn names(schema: &str) -> Vec<String> {
    let own = DEFINITIONS.iter().filter_map(|(name, _)| name.strip_prefix(schema)?.strip_prefix('.'));
    own.chain(analyses::views().map(|(name, _)| name).into_iter().filter(|_| schema == SCHEMAS[0]))
        .map(String::from)
        .collect()
}

#[derive(Debug)]
pub(crate) struct Schema {
    pub(crate) name: &'static str,
    /// Weak, since the version owns its catalogue.
    pub(crate) version: Weak<Version>,
    pub(crate) planned: Mutex<HashMap<String, Arc<dyn TableProvider>>>,
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        names(self.name)
    }

    fn table_exist(&self, name: &str) -> bool {
        names(self.name).iter().any(|known| known == name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let planned = || self.planned.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = planned().get(name) {
            return Ok(Some(known.clone()));
        }
        let Some(session) = self.version.upgrade().map(Session).filter(|_| self.table_exist(name)) else {
            return Ok(None);
        };
        let full_name = format!("{}.{name}", self.name);
        let Some((_, definition)) = DEFINITIONS.into_iter().find(|(known, _)| *known == full_name) else {
            // It holds the version, so it is not kept there.
            let analysis = analyses::views().into_iter().find(|(known, _)| *known == name);
            let view = analysis.map(|(_, analysis)| View::new(session, analysis)).transpose();
            return Ok(view.map_err(external)?.map(|view| Arc::new(view) as _));
        };
        let files = |kinds| Arc::new(Files { version: self.version.clone(), kinds });
        let query = async |sql: String| session.context().sql(&sql).await.map(DataFrame::into_view);
        let unresolved = async || session.unresolved().await.cloned().map_err(external);
        let table: Arc<dyn TableProvider> = match definition {
            Definition::Files(kinds) => files(kinds),
            Definition::Query(sql) => query(sql()).await?,
            Definition::Collected(sql) => session.context().sql(&sql()).await?.cache().await?.into_view(),
            Definition::Attempts if unresolved().await?.is_empty() => files(&[Kind::Attempt]),
            Definition::Attempts => {
                query("SELECT * FROM stored.attempts UNION ALL SELECT * FROM stored.interrupted_attempts".into())
                    .await?
            }
            Definition::Interrupted => query(interrupted_attempts(&*unresolved().await?)).await?,
            Definition::Unresolved => Arc::new(in_memory(&*unresolved().await?)?),
        };
        planned().insert(name.into(), table.clone());
        Ok(Some(table))
    }
}

fn in_memory(unresolved: &Unresolved) -> Result<MemTable> {
    let schema = table_schema(Kind::OpenAttempt);
    let batches: Vec<RecordBatch> =
        unresolved.batches().map(|rows| converted(rows, &schema)).collect::<Result<_, _>>().map_err(external)?;
    MemTable::try_new(schema.clone(), vec![vec![concat_batches(&schema, &batches)?]])
}

/// The latest word on each attempt that has no result.
fn unresolved_attempts() -> String {
    format!(
        "SELECT * FROM (
             SELECT *, row_number() OVER (PARTITION BY {} ORDER BY active_at DESC, error DESC NULLS LAST) AS age
             FROM stored.unresolved_rows)
         WHERE age = 1",
        ATTEMPT_KEY.join(", "),
    )
}

fn interrupted_attempts(unresolved: &Unresolved) -> String {
    let column = |name: &str| match name {
        "status" => "'failed' AS status".to_owned(),
        "reason" => "'interrupted' AS reason".to_owned(),
        _ => format!("begun.\"{name}\""),
    };
    let columns = Vec::from_iter(Kind::Attempt.schema().fields().iter().map(|field| column(field.name()))).join(", ");
    // Only for the others does it matter whether their source has ended.
    let silent_until = Timestamp::now().micros() - SILENCE_SECONDS * 1_000_000;
    let recent = Vec::from_iter(unresolved.batches().flat_map(|rows| {
        let times = rows["active_at"].as_primitive::<TimestampMicrosecondType>().values().iter().enumerate();
        times.filter(|(_, time)| **time >= silent_until).map(|(row, _)| Row::new(rows, row).text("run_id"))
    }));
    if recent.is_empty() {
        return format!("SELECT {columns} FROM stored.unresolved_attempts begun");
    }
    format!(
        "SELECT {columns} FROM stored.unresolved_attempts begun LEFT JOIN (SELECT * FROM stored.sources WHERE {}) origin
             ON begun.project = origin.project AND begun.package = origin.package AND begun.run_id = origin.run_id
                AND begun.source = origin.source
         WHERE origin.has_ended OR begun.active_at < now() - INTERVAL '{SILENCE_SECONDS} seconds'",
        condition(&Sieve { tests: vec![("run_id", TextTest::among(recent))], ..Sieve::default() }),
    )
}
