//! The `native` format: batches as JSON, one a line, or indented, or in a list.

use testlake_proto::{Batch, BatchError};

use super::json::{self, Document};
use super::{Input, ReportError};

pub(crate) fn parse_native(line: &[u8]) -> Result<Batch, BatchError> {
    Batch::parse_json(line).or_else(|error| Batch::parse_json(json::repaired(line).as_bytes()).map_err(|_| error))
}

type Numbered = Result<(u64, Batch), ReportError>;

/// Each batch with its line, not yet validated. A bad line does not end them.
pub(crate) fn native_batches(input: Input<'static>) -> Box<dyn Iterator<Item = Numbered>> {
    let parse = |number: u64, text: &[u8]| {
        parse_native(text).map(|batch| (number, batch)).map_err(|cause| ReportError::at_line(number, cause))
    };
    match input.peek() {
        Err(cause) => Box::new(std::iter::once(Err(cause.into()))),
        Ok((head, input)) if is_indented_or_listed(&head) => {
            let mut document = Document::new(input);
            until_unreadable(move || {
                while document.take(b'[')? || document.take(b',')? || document.take(b']')? {}
                document.peek()?.map(|_| document.raw_value().map(|(number, text)| parse(number, text))).transpose()
            })
        }
        Ok((_, mut input)) => {
            let mut line = Vec::new();
            until_unreadable(move || Ok(input.next_line(&mut line)?.map(|number| parse(number, &line))))
        }
    }
}

fn is_indented_or_listed(head: &[u8]) -> bool {
    let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let (first, second) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    first.starts_with(b"[") || (first.starts_with(b"{") && second.starts_with(b"\""))
}

fn until_unreadable(
    mut next: impl FnMut() -> Result<Option<Numbered>, ReportError> + 'static,
) -> Box<dyn Iterator<Item = Numbered>> {
    let mut is_unreadable = false;
    Box::new(std::iter::from_fn(move || {
        let read = if is_unreadable { Ok(None) } else { next() };
        is_unreadable |= read.is_err();
        read.unwrap_or_else(|cause| Some(Err(cause)))
    }))
}
