//! Rows as pages of JSON, and pages as CSV.

use std::io::{self, Write};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{SortColumn, SortOptions, cast, concat_batches, lexsort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Schema};
use arrow::json::WriterBuilder;
use arrow::json::writer::JsonArray;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use testlake_analysis::Table;
use testlake_proto::{Page, Paging, Problem, ProblemKind};

use crate::engine::{internal, problem};

pub(crate) const DEFAULT_LIMIT: usize = 50;
pub(crate) const MAX_ANSWER_BYTES: usize = 2 << 30;
const USUAL_ROWS: usize = 1000;
const USUAL_ROW_BYTES: usize = 1000;

pub(crate) type Item = Map<String, Value>;

pub(crate) fn too_large(max_bytes: usize) -> Problem {
    let limit = bytesize::ByteSize(max_bytes as u64);
    let flag = if max_bytes == MAX_ANSWER_BYTES { "" } else { " (--sql-result)" };
    ProblemKind::TooLarge.because(format!("the answer is over {limit}{flag}; narrow it, or take it in pages"))
}

/// The part of a list that is asked for.
#[derive(Clone, Copy)]
pub struct Window {
    pub skip: usize,
    limit: usize,
}

impl Window {
    pub(crate) const ALL: Self = Self { skip: 0, limit: u32::MAX as usize };

    pub fn of(paging: &Paging, default_limit: usize) -> Result<Self, Problem> {
        let skip = paging.cursor.as_deref().filter(|cursor| !cursor.is_empty()).map_or(Ok(0), str::parse::<u32>);
        let skip = skip.map_err(|_| ProblemKind::BadInput.because("the cursor is not the `next` of a page"))? as usize;
        let limit = Some(paging.limit.unwrap_or(default_limit)).filter(|limit| (1..Self::ALL.limit).contains(limit));
        Ok(Self { skip, limit: limit.unwrap_or(Self::ALL.limit) })
    }

    /// Reads all the rows, for the sake of their number.
    pub(crate) async fn cut(self, mut rows: SendableRecordBatchStream, max_bytes: usize) -> Result<Page, Problem> {
        let mut page = Page { columns: distinct_names(&rows.schema()), ..Page::default() };
        let mut bytes = 0;
        while let Some(batch) = rows.try_next().await.map_err(problem)? {
            let [start, end] =
                [self.skip, self.skip + self.limit].map(|row| row.saturating_sub(page.total).min(batch.num_rows()));
            page.total += batch.num_rows();
            if start < end {
                let fields = page.columns.iter().zip(batch.slice(start, end - start).columns().to_vec());
                let items: Vec<Box<RawValue>> = as_json(&RecordBatch::try_from_iter(fields).map_err(internal)?)?;
                bytes += items.iter().map(|item| item.get().len()).sum::<usize>();
                page.items.extend(items);
            }
            if bytes > max_bytes {
                return Err(too_large(max_bytes));
            }
        }
        Ok(self.with_next(page))
    }

    /// A [`Page`] as JSON. Making its items first would take a third as long again.
    pub(crate) fn of_table(self, table: &Table<'_>) -> Result<Vec<u8>, Problem> {
        let columns = table.columns.iter().map(|(name, _)| (*name).into()).collect();
        let empty = json(&self.with_next(Page { columns, total: table.rows, ..Page::default() }))?;
        // The items come first.
        let (before, after) = empty.split_at(br#"{"items":["#.len());
        let (mut page, rows) = (Vec::from(before), self.skip..table.rows.min(self.end()));
        page.reserve(rows.len().min(USUAL_ROWS) * USUAL_ROW_BYTES);
        for row in rows {
            page.extend((row > self.skip).then_some(b','));
            table.write_row(row, &mut page);
            if page.len() > MAX_ANSWER_BYTES {
                return Err(too_large(MAX_ANSWER_BYTES));
            }
        }
        page.extend(after);
        Ok(page)
    }

    /// Its part of the rows, in the order of these columns, each with whether it descends.
    pub(crate) fn sorted(
        self,
        batches: &[RecordBatch],
        order: &[(&str, bool)],
    ) -> Result<Option<RecordBatch>, Problem> {
        let plain = |rows: &RecordBatch| {
            let column = |column: &ArrayRef| {
                if column.as_any_dictionary_opt().is_some() {
                    cast(column, &DataType::Utf8)
                } else {
                    Ok(column.clone())
                }
            };
            let columns: Vec<ArrayRef> = rows.columns().iter().map(column).collect::<Result<_, _>>()?;
            RecordBatch::try_from_iter_with_nullable(
                rows.schema_ref().fields().iter().zip(columns).map(|(field, column)| (field.name(), column, true)),
            )
        };
        let batches: Vec<RecordBatch> = batches.iter().map(plain).collect::<Result<_, _>>().map_err(internal)?;
        let Some(first) = batches.first() else { return Ok(None) };
        let rows = concat_batches(first.schema_ref(), &batches).map_err(|_| too_large(MAX_ANSWER_BYTES))?;
        let key = |(name, descending): &(&str, bool)| {
            let options = Some(SortOptions { descending: *descending, nulls_first: *descending });
            Some(SortColumn { values: rows.column_by_name(name)?.clone(), options })
        };
        let order =
            lexsort_to_indices(&Vec::from_iter(order.iter().filter_map(key)), Some(self.end())).map_err(internal)?;
        let start = self.skip.min(order.len());
        take_record_batch(&rows, &order.slice(start, order.len() - start)).map(Some).map_err(internal)
    }

    pub fn end(self) -> usize {
        self.skip + self.limit
    }

    /// With no items yet.
    pub(crate) fn page_of(self, total: usize, columns: &[&str]) -> Page {
        self.with_next(Page { total, columns: columns.iter().map(|name| (*name).into()).collect(), ..Page::default() })
    }

    pub fn with_next(self, page: Page) -> Page {
        let next = self.skip + self.limit;
        Page { next: (next < page.total).then(|| next.to_string()), ..page }
    }
}

/// A join can give two columns one name, and an object has room for one.
fn distinct_names(schema: &Schema) -> Vec<String> {
    let mut taken: Vec<String> = Vec::new();
    for field in schema.fields() {
        let mut names =
            std::iter::once(field.name().clone()).chain((2..).map(|number| format!("{}_{number}", field.name())));
        taken.extend(names.find(|name| !taken.contains(name)));
    }
    taken
}

/// Of any types.
pub(crate) fn as_json(rows: &RecordBatch) -> Result<Vec<Box<RawValue>>, Problem> {
    let mut json = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    json.write(rows).and_then(|()| json.finish()).map_err(|cause| ProblemKind::BadInput.because(cause))?;
    serde_json::from_slice(&json.into_inner()).map_err(internal)
}

pub(crate) fn json(page: &Page) -> Result<Vec<u8>, Problem> {
    serde_json::to_vec(page).map_err(internal)
}

pub(crate) fn from_json(page: &[u8]) -> Result<Page, Problem> {
    serde_json::from_slice(page).map_err(internal)
}

pub(crate) fn parsed(page: &Page) -> Result<Vec<Item>, Problem> {
    page.items.iter().map(|item| serde_json::from_str(item.get()).map_err(internal)).collect()
}

pub(crate) fn text<'a>(item: &'a Item, column: &str) -> &'a str {
    item.get(column).and_then(Value::as_str).unwrap_or_default()
}

/// Null as nothing, text as it is, anything else as JSON.
pub fn cell_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Text that a spreadsheet would run as a formula gets an apostrophe before it.
pub(crate) fn spreadsheet_cell(value: Value) -> String {
    match value {
        Value::String(text) if text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            format!("'{text}")
        }
        Value::String(text) => text,
        other => cell_text(&other),
    }
}

pub fn write_csv(page: &Page, out: impl Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(page.columns.iter().map(|name| spreadsheet_cell(name.as_str().into())))?;
    for item in &page.items {
        let mut item: Value = serde_json::from_str(item.get())?;
        csv.write_record(page.columns.iter().map(|name| spreadsheet_cell(item[name].take())))?;
    }
    csv.flush()
}
