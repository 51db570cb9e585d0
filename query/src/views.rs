//! The SQL views. The rows as they are stored are in the schema `stored`. A view is planned when it is first named.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::Result;
use testlake_lake::Kind;

use crate::analyses::{self, View};
use crate::conditions::{ATTEMPT_KEY, same_attempt};
use crate::engine::{Session, Version, external};
use crate::locators;
use crate::sql::Files;

pub(crate) const CATALOG: &str = "testlake";
pub(crate) const SCHEMAS: [&str; 2] = ["public", "stored"];

const FILES: [(&str, &[Kind]); 6] = [
    ("stored.runs", &[Kind::Run, Kind::RunUpdate]),
    ("stored.attempts", &[Kind::Attempt]),
    ("stored.open_attempts", &[Kind::OpenAttempt]),
    ("public.steps", &[Kind::Step]),
    ("public.captures", &[Kind::Capture]),
    ("public.rejects", &[Kind::Reject]),
];

type Definition = fn(&Session) -> String;

const QUERIES: [(&str, Definition); 6] = [
    ("public.runs", |_| include_str!("sql/runs.sql").into()),
    ("public.attempts", |session| {
        let interrupted =
            if session.has_open_attempts { "UNION ALL SELECT * FROM stored.interrupted_attempts" } else { "" };
        format!("SELECT * FROM stored.attempts {interrupted}")
    }),
    ("public.locators", |_| locators::of("true")),
    ("stored.sources", |_| include_str!("sql/sources.sql").into()),
    ("stored.unresolved_attempts", |_| unresolved_attempts()),
    ("stored.interrupted_attempts", |_| interrupted_attempts()),
];

pub(crate) fn names(schema: &str) -> Vec<String> {
    let full_names = QUERIES.map(|(name, _)| name).into_iter().chain(FILES.map(|(name, _)| name));
    let own = full_names.filter_map(|name| name.strip_prefix(schema)?.strip_prefix('.'));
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
        let table: Arc<dyn TableProvider> =
            if let Some((_, kinds)) = FILES.iter().find(|(known, _)| *known == full_name) {
                Arc::new(Files { version: self.version.clone(), kinds })
            } else if let Some((_, sql)) = QUERIES.iter().find(|(known, _)| *known == full_name) {
                session.context().sql(&sql(&session)).await?.into_view()
            } else {
                // It holds the version, so it is not kept there.
                let analysis = analyses::views().into_iter().find(|(known, _)| *known == name);
                let view = analysis.map(|(_, analysis)| View::new(session, analysis)).transpose();
                return Ok(view.map_err(external)?.map(|view| Arc::new(view) as _));
            };
        planned().insert(name.into(), table.clone());
        Ok(Some(table))
    }
}

/// The latest word on each attempt that has no result.
fn unresolved_attempts() -> String {
    format!(
        "SELECT * FROM (
             SELECT begun.*, row_number() OVER (PARTITION BY {key} ORDER BY begun.active_at DESC, begun.error DESC NULLS LAST) AS age
             FROM stored.open_attempts begun LEFT ANTI JOIN stored.attempts done ON {same})
         WHERE age = 1",
        key = ATTEMPT_KEY.map(|column| format!("begun.{column}")).join(", "),
        same = same_attempt("begun", "done"),
    )
}

fn interrupted_attempts() -> String {
    let column = |name: &str| match name {
        "status" => "'failed' AS status".to_owned(),
        "reason" => "'interrupted' AS reason".to_owned(),
        _ => format!("begun.\"{name}\""),
    };
    let columns: Vec<String> = Kind::Attempt.schema().fields().iter().map(|field| column(field.name())).collect();
    format!(
        "SELECT {} FROM stored.unresolved_attempts begun JOIN stored.sources origin
             ON begun.project = origin.project AND begun.package = origin.package AND begun.run_id = origin.run_id
                AND begun.source = origin.source
         WHERE origin.has_ended OR begun.active_at < now() - INTERVAL '1 hour'",
        columns.join(", ")
    )
}
