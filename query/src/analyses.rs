//! The analyses, as pages and as SQL views.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::json::ReaderBuilder;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use testlake_analysis::{Analysis, Choice, ColumnType, HasSteps, Ledger, Table};
use testlake_proto::{Blame, Coverage, Filter, Grain, Problem, Show, Trend};
use tokio::sync::RwLockReadGuard;

use crate::engine::{Session, external, internal};
use crate::facts::Reader;
use crate::keys::KeyHash;
use crate::page::Window;
use crate::search;

const BATCH_ROWS: usize = 8192;

#[derive(Default)]
pub(crate) struct Books {
    reader: Reader,
    /// `None` while the ledger is between two.
    moment: Option<Moment>,
}

/// The lake's version, and the minute where time alone can interrupt an attempt.
type Moment = (u64, i64);

impl Session {
    async fn ledger(&self) -> Result<RwLockReadGuard<'_, Ledger>, Problem> {
        // A later version includes every commit made before the question too.
        let is_current = |books: &Books| books.moment >= Some((self.snapshot.commits(), self.minute()));
        let mut books = self.queries.books.read().await;
        if !is_current(&books) {
            drop(books);
            let mut changing = self.queries.books.write().await;
            while !is_current(&changing) {
                // Of the latest version, so that it also serves the questions that came meanwhile.
                let latest = Self::at(&self.queries, self.queries.lake.known_snapshot().await);
                let moment = (latest.snapshot.commits(), latest.minute());
                changing.moment = None;
                match changing.reader.catch_up(&latest).await {
                    Err(_) if latest.has_lost_files().await => {}
                    outcome => changing.moment = outcome.map(|()| Some(moment))?,
                }
            }
            books = changing.downgrade();
        }
        Ok(RwLockReadGuard::map(books, |books| &books.reader.ledger))
    }

    pub(crate) async fn analyse<T>(
        &self,
        filter: &Filter,
        work: impl FnOnce(&Choice<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let (required, ledger) = (search::with_steps(self, filter).await?, self.ledger().await?);
        let has_steps = (!required.is_empty()).then(|| -> Box<HasSteps> {
            Box::new(move |place, retry| required.iter().all(|keys| keys.contains(KeyHash::of(place, retry))))
        });
        work(&Choice::new(&ledger, filter, has_steps.as_deref())?)
    }

    /// A page, as JSON.
    pub(crate) async fn analysis(
        &self,
        analysis: &Analysis,
        filter: &Filter,
        window: Window,
    ) -> Result<Vec<u8>, Problem> {
        self.analyse(filter, |choice| window.of_table(&analysis.table(choice)?)).await
    }
}

pub(crate) fn views() -> [(&'static str, Analysis); 10] {
    let trend = |show: Show| Analysis::Trend(Trend { show, ..Trend::default() });
    [
        ("verdicts", Analysis::Verdicts(Blame::default())),
        ("flaky", Analysis::Flaky),
        ("failures", Analysis::Failures(Blame::default())),
        ("trend", trend(Show::Rates)),
        ("slower_tests", trend(Show::Slower)),
        ("stopped_tests", trend(Show::Stopped)),
        ("coverage", Analysis::Coverage(Coverage::default())),
        ("condition_coverage", Analysis::Coverage(Coverage { by: Grain::Condition, ..Coverage::default() })),
        ("quarantine", Analysis::Quarantine),
        ("aliases", Analysis::Aliases),
    ]
}

pub(crate) struct View {
    session: Session,
    analysis: Analysis,
    schema: SchemaRef,
}

impl std::fmt::Debug for View {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.analysis.fmt(out)
    }
}

impl View {
    pub(crate) fn new(session: Session, analysis: Analysis) -> Result<Self, Problem> {
        let (empty, filter) = (Ledger::default(), Filter::default());
        let field = |(name, column_type)| {
            let data_type = match column_type {
                ColumnType::Text => DataType::Utf8,
                ColumnType::Texts => DataType::new_list(DataType::Utf8, true),
                ColumnType::Integer => DataType::Int64,
                ColumnType::Float => DataType::Float64,
                ColumnType::Flag => DataType::Boolean,
                ColumnType::Time => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
                ColumnType::Day => DataType::Date32,
            };
            Field::new(name, data_type, true)
        };
        let fields: Vec<Field> =
            analysis.table(&Choice::new(&empty, &filter, None)?)?.columns.into_iter().map(field).collect();
        Ok(Self { session, analysis, schema: Schema::new(fields).into() })
    }

    fn batches(&self, table: &Table<'_>) -> Result<Vec<RecordBatch>, Problem> {
        let mut decoder =
            ReaderBuilder::new(self.schema.clone()).with_batch_size(BATCH_ROWS).build_decoder().map_err(internal)?;
        let (mut batches, mut json) = (Vec::new(), Vec::new());
        for row in 0..table.rows {
            json.clear();
            table.write_row(row, &mut json);
            decoder.decode(&json).map_err(internal)?;
            if (row + 1) % BATCH_ROWS == 0 || row + 1 == table.rows {
                batches.extend(decoder.flush().map_err(internal)?);
            }
        }
        Ok(batches)
    }
}

#[async_trait]
impl TableProvider for View {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn datafusion::catalog::Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let batches =
            self.session.analyse(&Filter::default(), |choice| self.batches(&self.analysis.table(choice)?)).await;
        let batches = batches.map_err(external)?;
        Ok(MemorySourceConfig::try_new_exec(&[batches], self.schema(), projection.map(Vec::from))?)
    }
}
