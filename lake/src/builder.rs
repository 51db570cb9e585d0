//! One column of rows, as it grows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BooleanBuilder, DictionaryArray, Float64Builder, Int32Builder, Int64Builder, ListBuilder,
    StringBuilder, TimestampMicrosecondBuilder,
};
use testlake_proto::Timestamp;

use crate::schema::{self, Row, Source};

/// An empty text, list or map is null.
pub(crate) enum Builder {
    Text(StringBuilder, for<'a> fn(&Row<'a>) -> &'a str),
    Key(StringBuilder, for<'a> fn(&Row<'a>) -> &'a str),
    /// A text or a key as a dictionary, with an entry for each stretch of rows that share one.
    Repeating {
        codes: Int32Builder,
        entries: StringBuilder,
        read: for<'a> fn(&Row<'a>) -> &'a str,
        is_key: bool,
    },
    Texts(ListBuilder<StringBuilder>, for<'a> fn(&Row<'a>) -> &'a [String]),
    Json(StringBuilder, for<'a> fn(&Row<'a>) -> &'a BTreeMap<String, String>),
    Integer(Int64Builder, fn(&Row<'_>) -> Option<i64>),
    Float(Float64Builder, fn(&Row<'_>) -> Option<f64>),
    Flag(BooleanBuilder, fn(&Row<'_>) -> bool),
    Time(TimestampMicrosecondBuilder, fn(&Row<'_>) -> Option<Timestamp>),
}

fn is_last(entries: &StringBuilder, text: &str) -> bool {
    let [.., start, _] = entries.offsets_slice() else { return false };
    let last = &entries.values_slice()[*start as usize..];
    // `memcmp` is slow on an empty text that has no memory behind it.
    last.len() == text.len() && (text.is_empty() || last == text.as_bytes())
}

impl Builder {
    pub(crate) fn new(source: Source, repeats: bool, rows: usize, text_bytes: usize) -> Self {
        let texts = || StringBuilder::with_capacity(rows, text_bytes);
        match source {
            Source::Text(read) | Source::Key(read) if repeats => Self::Repeating {
                codes: Int32Builder::with_capacity(rows),
                entries: StringBuilder::with_capacity(0, text_bytes.max(64)),
                read,
                is_key: matches!(source, Source::Key(_)),
            },
            Source::Text(read) => Self::Text(texts(), read),
            // With memory behind its empty texts: `memcmp` is slow without.
            Source::Key(read) => Self::Key(StringBuilder::with_capacity(rows, text_bytes.max(64)), read),
            Source::Texts(read) => {
                Self::Texts(ListBuilder::with_capacity(texts(), rows).with_field(schema::list_element()), read)
            }
            Source::Json(read) => Self::Json(texts(), read),
            Source::Integer(read) => Self::Integer(Int64Builder::with_capacity(rows), read),
            Source::Float(read) => Self::Float(Float64Builder::with_capacity(rows), read),
            Source::Flag(read) => Self::Flag(BooleanBuilder::with_capacity(rows), read),
            Source::Time(read) => {
                Self::Time(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone(schema::UTC), read)
            }
        }
    }

    /// Returns the bytes that the rows added.
    pub(crate) fn append(&mut self, rows: &[Row<'_>]) -> usize {
        let mut bytes = rows.len() * 6;
        let mut push = |column: &mut StringBuilder, text: &str| {
            bytes += text.len();
            column.append_option((!text.is_empty()).then_some(text));
        };
        match self {
            Self::Text(column, read) => rows.iter().for_each(|row| push(column, read(row))),
            Self::Key(column, read) => rows.iter().map(|row| read(row)).for_each(|text| {
                bytes += text.len();
                column.append_value(text);
            }),
            Self::Repeating { codes, entries, read, is_key } => {
                let shared = |one: &Row<'_>, next: &Row<'_>| std::ptr::eq(one.attempt, next.attempt);
                for rows in rows.chunk_by(shared) {
                    let text = read(&rows[0]);
                    if text.is_empty() && !*is_key {
                        codes.append_nulls(rows.len());
                        continue;
                    } else if !is_last(entries, text) {
                        entries.append_value(text);
                    }
                    codes.append_value_n(entries.len() as i32 - 1, rows.len());
                    bytes += rows.len() * text.len();
                }
            }
            Self::Texts(column, read) => {
                for texts in rows.iter().map(|row| read(row)) {
                    texts.iter().filter(|text| !text.is_empty()).for_each(|text| push(column.values(), text));
                    column.append(!texts.is_empty());
                }
            }
            Self::Json(column, read) => {
                for map in rows.iter().map(|row| read(row)) {
                    let json = if map.is_empty() { None } else { serde_json::to_string(map).ok() };
                    push(column, json.as_deref().unwrap_or_default());
                }
            }
            Self::Integer(column, read) => column.extend(rows.iter().map(|row| read(row))),
            Self::Float(column, read) => column.extend(rows.iter().map(|row| read(row))),
            Self::Flag(column, read) => rows.iter().for_each(|row| column.append_value(read(row))),
            Self::Time(column, read) => column.extend(rows.iter().map(|row| read(row).map(Timestamp::micros))),
        }
        bytes
    }

    pub(crate) fn finish(self) -> ArrayRef {
        match self {
            Self::Text(mut column, _) | Self::Key(mut column, _) | Self::Json(mut column, _) => {
                Arc::new(column.finish())
            }
            Self::Repeating { mut codes, mut entries, .. } => {
                Arc::new(DictionaryArray::new(codes.finish(), Arc::new(entries.finish())))
            }
            Self::Texts(mut column, _) => Arc::new(column.finish()),
            Self::Integer(mut column, _) => Arc::new(column.finish()),
            Self::Float(mut column, _) => Arc::new(column.finish()),
            Self::Flag(mut column, _) => Arc::new(column.finish()),
            Self::Time(mut column, _) => Arc::new(column.finish()),
        }
    }
}
