//! The five SQL views, over the rows as they are stored, which are in the schema `stored`.

use std::sync::Arc;

use datafusion::catalog::MemorySchemaProvider;
use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use testlake_lake::{Kind, Snapshot};

use crate::conditions::{ATTEMPT_KEY, same_attempt};
use crate::files::Files;

pub(crate) const CATALOG: &str = "testlake";

pub(crate) async fn define(session: &SessionContext, snapshot: &Snapshot) -> Result<()> {
    if let Some(catalog) = session.catalog(CATALOG) {
        catalog.register_schema("stored", Arc::new(MemorySchemaProvider::new()))?;
    }
    let tables: [(&str, &[Kind]); 6] = [
        ("stored.runs", &[Kind::Run, Kind::RunUpdate]),
        ("stored.attempts", &[Kind::Attempt]),
        ("stored.open_attempts", &[Kind::OpenAttempt]),
        ("steps", &[Kind::Step]),
        ("captures", &[Kind::Capture]),
        ("rejects", &[Kind::Reject]),
    ];
    for (name, kinds) in tables {
        session.register_table(name, Arc::new(Files::new(snapshot, kinds)))?;
    }
    let has_open_attempts = snapshot.files().any(|file| file.kind == Kind::OpenAttempt);
    let views = [
        ("stored.sources", include_str!("sql/sources.sql").to_owned()),
        ("runs", include_str!("sql/runs.sql").to_owned()),
        ("stored.unresolved_attempts", unresolved_attempts()),
        (
            "attempts",
            format!(
                "SELECT * FROM stored.attempts {}",
                if has_open_attempts { interrupted_attempts() } else { String::new() }
            ),
        ),
    ];
    for (name, sql) in views {
        session.register_table(name, session.sql(&sql).await?.into_view())?;
    }
    Ok(())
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
        "UNION ALL
         SELECT {} FROM stored.unresolved_attempts begun JOIN stored.sources origin
             ON begun.project = origin.project AND begun.package = origin.package AND begun.run_id = origin.run_id
                AND begun.source = origin.source
         WHERE origin.has_ended OR begun.active_at < now() - INTERVAL '1 hour'",
        columns.join(", ")
    )
}
