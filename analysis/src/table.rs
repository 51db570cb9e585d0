//! An answer as rows with typed columns. A row is made only when its page is asked for.

use serde::Serialize;
use testlake_proto::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    Texts,
    Integer,
    Float,
    Flag,
    Time,
    Day,
}

pub type Column = (&'static str, ColumnType);

type Write<'a> = dyn Fn(usize, &mut Vec<u8>) + 'a;

pub struct Table<'a> {
    pub columns: Vec<Column>,
    pub rows: usize,
    write: Box<Write<'a>>,
}

impl<'a> Table<'a> {
    pub(crate) fn new<T: 'a, R: Row>(items: Vec<T>, row: impl Fn(&T) -> R + 'a) -> Self {
        let rows = items.len();
        Self {
            columns: R::columns(),
            rows,
            write: Box::new(move |number, json| {
                serde_json::to_writer(json, &row(&items[number])).expect("a row is plain data")
            }),
        }
    }

    /// As a JSON object.
    pub fn write_row(&self, number: usize, json: &mut Vec<u8>) {
        (self.write)(number, json)
    }
}

pub(crate) trait Row: Serialize {
    fn columns() -> Vec<Column>;
}

pub(crate) trait Cell {
    const TYPE: ColumnType;
}

macro_rules! cells {
    ($($cell:ty => $column_type:ident),*) => {$(
        impl Cell for $cell {
            const TYPE: ColumnType = ColumnType::$column_type;
        }
    )*};
}
cells!(&str => Text, String => Text, Vec<&str> => Texts, &[String] => Texts, usize => Integer, u64 => Integer, u32 => Integer,
    f64 => Float, bool => Flag, Timestamp => Time, chrono::NaiveDate => Day);

impl<T: Cell> Cell for Option<T> {
    const TYPE: ColumnType = T::TYPE;
}

/// A struct whose fields are a table's columns. Those of a `..part` come first.
macro_rules! row {
    (struct $name:ident { $(..$part:ident: $part_type:ty,)* $($(#[$note:meta])* $field:ident: $cell:ty,)* }) => {
        #[derive(serde::Serialize)]
        pub(crate) struct $name<'a> {
            $(#[serde(flatten)] $part: $part_type,)*
            $($(#[$note])* $field: $cell,)*
        }

        impl<'a> $crate::table::Row for $name<'a> {
            fn columns() -> Vec<$crate::Column> {
                [$(<$part_type as $crate::table::Row>::columns(),)* vec![$((stringify!($field), <$cell as $crate::table::Cell>::TYPE)),*]].concat()
            }
        }
    };
}
pub(crate) use row;

pub(crate) fn rounded(number: f64) -> f64 {
    (number * 10_000.0).round() / 10_000.0
}

pub(crate) fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| rounded(part as f64 / whole as f64))
}
