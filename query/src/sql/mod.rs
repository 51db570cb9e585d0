//! Users' SQL: how it is planned, and the forms that its answer takes.

mod cache;
#[cfg(feature = "ballista")]
pub mod cluster;
mod codes;
mod column;
mod dictionaries;
mod extremes;
mod flight;
mod fusing;
mod grouping;
mod hours;
mod pruning;
mod reading;
mod routes;
mod sandbox;
mod scan;
mod table;
mod term;
mod top;
mod worker;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use testlake_proto::{Page, Paging, Problem, ProblemKind};

use crate::engine::{Queries, Session, internal, problem};
use crate::page::{self, MAX_ANSWER_BYTES, Window, write_csv};
pub(crate) use cache::Columns;
pub(crate) use routes::operations;
pub use routes::sql_routes;
pub use sandbox::{Sandbox, SqlLimits};
pub(crate) use table::{Files, schema as table_schema};
pub use worker::work_for_sandbox;

const MAX_TOKENS: usize = 20_000;
const MAX_QUERY_BYTES: usize = 1 << 20;

#[derive(clap::Args, Clone, Debug, Deserialize, Serialize)]
pub struct Offload {
    /// A Ballista scheduler, for heavy SQL
    #[arg(long, env = "TESTLAKE_CLUSTER", value_name = "URL", value_parser = scheduler, hide = !cfg!(feature = "ballista"))]
    cluster: Option<String>,
    /// A query is heavy from so many scanned rows on
    #[arg(long, env = "TESTLAKE_CLUSTER_FROM", default_value_t = 50_000_000, value_name = "ROWS", hide = !cfg!(feature = "ballista"))]
    cluster_from: usize,
}

fn scheduler(url: &str) -> Result<String, &'static str> {
    match url {
        _ if !cfg!(feature = "ballista") => Err("this testlake was built without `--features ballista`"),
        _ if !url.starts_with("http://") => Err("give a URL such as http://127.0.0.1:50050"),
        _ => Ok(url.into()),
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Form {
    Json(Paging),
    Csv(Paging),
    /// As an IPC stream.
    Arrow,
    /// The same, with no rows. The query is not run.
    Schema,
}

/// Our scans take their filters from the logical plan, and have no use for those that are made while a query runs.
fn common_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    rules
}

/// For a plan that runs in this process.
pub(crate) fn local_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = common_rules();
    let before_repartitioning = rules.iter().position(|rule| rule.name() == "EnsureRequirements");
    rules.insert(before_repartitioning.expect("DataFusion has this rule"), Arc::new(fusing::IntoScan));
    rules
}

impl Queries {
    /// Read-only SQL, in this process. Without a limit, every row.
    pub async fn sql(&self, query: String, paging: &Paging, offload: Offload) -> Result<Page, Problem> {
        let window = Window::of(paging, 0)?;
        self.answer(move |session| async move {
            window.cut(session.users_query(&query, &offload).await?, MAX_ANSWER_BYTES).await
        })
        .await
    }

    async fn sql_as(&self, query: String, form: Form, max_bytes: usize, offload: Offload) -> Result<Vec<u8>, Problem> {
        self.answer(move |session| async move {
            let page = async |paging| {
                Window::of(paging, 0)?.cut(session.users_query(&query, &offload).await?, max_bytes).await
            };
            match &form {
                Form::Json(paging) => page::json(&page(paging).await?),
                Form::Csv(paging) => {
                    let mut csv = Vec::new();
                    write_csv(&page(paging).await?, &mut csv).map_err(internal).map(|()| csv)
                }
                Form::Arrow => arrow_stream(session.users_query(&query, &offload).await?, max_bytes).await,
                Form::Schema => {
                    let plan = session.plan(checked(&query)?).await?.create_physical_plan().await.map_err(problem)?;
                    StreamWriter::try_new(Vec::new(), &plain(&plan.schema()))
                        .and_then(StreamWriter::into_inner)
                        .map_err(internal)
                }
            }
        })
        .await
    }
}

impl Session {
    async fn users_query(&self, query: &str, offload: &Offload) -> Result<SendableRecordBatchStream, Problem> {
        let planned = self.plan(checked(query)?).await?;
        #[cfg(feature = "ballista")]
        if let Some(rows) = cluster::if_heavy(&planned, offload).await? {
            return Ok(rows);
        }
        debug_assert!(cfg!(feature = "ballista") || offload.cluster.is_none());
        planned.execute_stream().await.map_err(problem)
    }
}

/// A long chain of operators is a deep tree, which would overflow the stack.
fn checked(query: &str) -> Result<&str, Problem> {
    let tokens =
        Tokenizer::new(&GenericDialect, query).tokenize().map_err(|cause| ProblemKind::BadInput.because(cause))?;
    if tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).count() > MAX_TOKENS {
        return Err(ProblemKind::TooLarge.because(format!("the query has over {MAX_TOKENS} words and signs")));
    }
    Ok(query)
}

/// With the text type that every Arrow client reads.
fn plain(schema: &Schema) -> SchemaRef {
    fn plain_type(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Utf8View => DataType::Utf8,
            DataType::List(item) => DataType::List(plain_field(item).into()),
            other => other.clone(),
        }
    }
    fn plain_field(field: &Arc<Field>) -> Field {
        Field::new(field.name(), plain_type(field.data_type()), true)
    }
    Schema::new(Vec::from_iter(schema.fields().iter().map(plain_field))).into()
}

async fn arrow_stream(mut rows: SendableRecordBatchStream, max_bytes: usize) -> Result<Vec<u8>, Problem> {
    let schema = plain(&rows.schema());
    let mut ipc = StreamWriter::try_new(Vec::new(), &schema).map_err(internal)?;
    while let Some(batch) = rows.try_next().await.map_err(problem)? {
        let columns =
            batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        let batch = columns.collect::<Result<_, _>>().and_then(|columns| RecordBatch::try_new(schema.clone(), columns));
        batch.and_then(|batch| ipc.write(&batch)).map_err(|cause| ProblemKind::BadInput.because(cause))?;
        if ipc.get_ref().len() > max_bytes {
            return Err(page::too_large(max_bytes));
        }
    }
    ipc.into_inner().map_err(internal)
}
