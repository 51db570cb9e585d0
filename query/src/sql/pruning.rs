//! What a SQL filter says of the rows that it takes, in the terms of footers and of the index.

use std::collections::BTreeSet;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use testlake_lake::PRUNED_BY;
use testlake_proto::{Needle, TextTest};

use crate::scan::Sieve;

/// It takes at least the rows that the filter does.
pub(super) fn narrowed(mut sieve: Sieve, filter: &Expr) -> Sieve {
    if let Some((column, texts)) = listed(filter) {
        sieve.tests.push((column, TextTest::among(texts)));
    } else if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter
        && left.try_as_col().is_some_and(|column| column.name == "started_at")
        && let Some(ScalarValue::TimestampMicrosecond(Some(time), _)) = right.as_literal()
    {
        match op {
            Operator::Gt | Operator::GtEq => sieve.window[0] = Some(*time),
            Operator::Lt | Operator::LtEq => sieve.window[1] = Some(time.saturating_add(1)),
            _ => {}
        }
    }
    sieve
}

/// For a filter that takes only some texts of one column.
fn listed(filter: &Expr) -> Option<(&'static str, BTreeSet<String>)> {
    let column =
        |column: &Expr| PRUNED_BY.into_iter().find(|name| column.try_as_col().is_some_and(|own| own.name == *name));
    let text = |text: &Expr| literal(text).map(String::from);
    match filter {
        Expr::InList(list) if !list.negated => {
            Some((column(&list.expr)?, list.list.iter().map(text).collect::<Option<_>>()?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((column(left)?, [text(right)?].into())),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let ((column, mut texts), (other, more)) = (listed(left)?, listed(right)?);
            texts.extend(more);
            (column == other).then_some((column, texts))
        }
        _ => None,
    }
}

/// Each row that the filter takes holds one of these texts in its column, in some letter case.
pub(super) fn texts(filter: &Expr) -> Option<Vec<(&str, Needle)>> {
    let (column, text) = match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            return Some([texts(left)?, texts(right)?].concat());
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => (&**left, literal(right)?),
        Expr::ScalarFunction(call) if call.name() == "contains" => (call.args.first()?, literal(call.args.last()?)?),
        Expr::Like(Like { negated: false, expr, pattern, escape_char: None, case_insensitive }) => {
            // `ILIKE` pairs letters that the index keeps apart, such as s and ſ.
            let is_loose = |letter: char| *case_insensitive && (!letter.is_ascii() || "sS".contains(letter));
            let parts = literal(pattern)?.split(|letter| "%_\\".contains(letter) || is_loose(letter));
            (&**expr, parts.max_by_key(|part| part.len())?)
        }
        _ => return None,
    };
    let column = match column {
        Expr::ScalarFunction(call) if call.name() == "lower" => call.args.first()?,
        column => column,
    };
    (!text.is_empty()).then_some(vec![(&column.try_as_col()?.name, Needle::new(text))])
}

fn literal(text: &Expr) -> Option<&str> {
    text.as_literal()?.try_as_str()?
}
