//! Pieces of SQL. A user's text enters a query only through [`literal`].

use testlake_proto::TextTest;

use crate::scan::Sieve;

pub(crate) const ATTEMPT_KEY: [&str; 7] = ["project", "package", "run_id", "source", "test_id", "variant", "retry"];

pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(crate) fn same_attempt(one: &str, other: &str) -> String {
    ATTEMPT_KEY.map(|column| format!("{one}.{column} = {other}.{column}")).join(" AND ")
}

/// The sieve's window and tests.
pub(crate) fn condition(sieve: &Sieve) -> String {
    let test = |(column, test): &(&str, TextTest)| {
        let like = |before: &str, text: &str, after: &str| {
            let plain = text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_");
            format!("{column} ILIKE {}", literal(&format!("{before}{plain}{after}")))
        };
        match test {
            TextTest::Is(text) => format!("{column} = {}", literal(text)),
            TextTest::OneOf(texts) => {
                format!("{column} IN ({})", Vec::from_iter(texts.iter().map(|text| literal(text))).join(", "))
            }
            TextTest::IsLike(text) => like("", text, ""),
            TextTest::StartsLike(text) => like("", text, "%"),
            TextTest::Holds(needle) => like("%", &String::from_utf8_lossy(needle.folded()), "%"),
            TextTest::IsTag(tag) => {
                format!("array_has_any({column}, [{}, {}])", literal(tag), literal(&format!("@{tag}")))
            }
        }
    };
    let bound = |(time, comparison): (Option<i64>, &str)| {
        Some(format!("started_at {comparison} arrow_cast({}, 'Timestamp(Microsecond, Some(\"+00:00\"))')", time?))
    };
    let bounds = sieve.window.into_iter().zip([">=", "<"]).filter_map(bound);
    Vec::from_iter(sieve.tests.iter().map(test).chain(bounds).chain(["true".into()])).join(" AND ")
}
