//! JSON as runners write it: with raw control characters, half surrogates and `NaN`, and too large to hold whole.

use std::io::BufRead;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};
use testlake_proto::{Timestamp, json_cause};

use super::{Input, ReportError, open};

const CUT_OFF: &str = "it is cut off";

/// Reads a field of whatever type a writer chose for it.
pub(super) trait Loose {
    /// Empty unless it is a string.
    fn str(&self) -> &str;
    /// A string as it is, null as nothing, anything else as JSON.
    fn text(&self) -> String;
    fn number(&self) -> Option<f64>;
    /// A single value is a list of one.
    fn list(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (String, String)>;
    /// Text, or milliseconds since 1970.
    fn time(&self) -> Option<Timestamp>;
    /// The first of these fields that is not empty.
    fn first_of(&self, keys: &[&str]) -> String;
}

impl Loose for Value {
    fn str(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn text(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    fn number(&self) -> Option<f64> {
        self.as_f64().or_else(|| self.str().trim().parse().ok())
    }

    fn list(&self) -> &[Value] {
        match self {
            Self::Null => &[],
            Self::Array(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    fn entries(&self) -> impl Iterator<Item = (String, String)> {
        let entries = self.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value.text()));
        entries.filter(|(_, value)| !value.is_empty())
    }

    fn time(&self) -> Option<Timestamp> {
        self.number().map(Timestamp::from_millis).or_else(|| Timestamp::parse(self.as_str()?))
    }

    fn first_of(&self, keys: &[&str]) -> String {
        keys.iter().map(|key| self[key].text()).find(|text| !text.is_empty()).unwrap_or_default()
    }
}

pub(super) fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes).or_else(|_| serde_json::from_str(&repaired(bytes)))
}

/// Makes standard JSON of what Python and JavaScript write and read back.
pub(super) fn repaired(bytes: &[u8]) -> String {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let flaws = r"(?s)\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|(\\u[dD][89a-fA-F][[:xdigit:]]{2})|\\.|([\x00-\x1f])";
        [r#"(?s)"(?:[^"\\]|\\.)*"|NaN|-?Infinity"#, flaws].map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let [tokens, flaws] = &*PATTERNS;
    let mend = |flaw: &Captures<'_>| match (flaw.get(1), flaw.get(2)) {
        (Some(_), _) => char::REPLACEMENT_CHARACTER.to_string(),
        (_, Some(control)) => format!("\\u{:04x}", control.as_str().as_bytes()[0]),
        _ => flaw[0].to_owned(),
    };
    let repair = |token: &Captures<'_>| {
        if token[0].starts_with('"') { flaws.replace_all(&token[0], mend).into_owned() } else { "null".into() }
    };
    tokens.replace_all(&String::from_utf8_lossy(bytes), repair).into_owned()
}

pub(super) fn read_whole(path: &Path) -> Result<Value, ReportError> {
    let mut document = Document::new(open(path)?);
    let value = document.value()?;
    document.end().map(|()| value)
}

type Each<'a> = dyn FnMut(Value) -> Result<(), ReportError> + 'a;

/// Hands over the items of the list under `keys` one at a time, and returns the rest of the document.
pub(super) fn read_list(path: &Path, keys: &[&str], each: &mut Each<'_>) -> Result<Value, ReportError> {
    let mut document = Document::new(open(path)?);
    let rest = document.descend(keys, each)?;
    document.end().map(|()| rest)
}

/// One event a line, between whatever else a runner printed.
pub(super) struct Events {
    input: Input<'static>,
    pub(super) line: Vec<u8>,
    /// Whether a line that began as an event could not be read.
    pub(super) is_damaged: bool,
    has_event: bool,
}

impl Events {
    pub(super) fn open(path: &Path) -> Result<Self, ReportError> {
        Ok(Self { input: open(path)?, line: Vec::new(), is_damaged: false, has_event: false })
    }

    /// Null for a line that is no event, or that starts with one of `unwanted`.
    pub(super) fn next(&mut self, unwanted: &[&str]) -> Result<Option<Value>, ReportError> {
        if self.input.next_line(&mut self.line)?.is_none() {
            return if self.has_event {
                Ok(None)
            } else {
                Err("it is cut off, or its events are not one to a line, as the runner writes them".into())
            };
        }
        let start = memchr::memchr(b'{', &self.line).unwrap_or(self.line.len());
        let event = &self.line[start..];
        if event.is_empty() || unwanted.iter().any(|prefix| event.starts_with(prefix.as_bytes())) {
            return Ok(Some(Value::Null));
        }
        let event = parse(event);
        self.has_event |= event.is_ok();
        self.is_damaged |= event.is_err() && (self.line == b"{" || self.line.starts_with(b"{\""));
        Ok(Some(event.unwrap_or_default()))
    }
}

/// Cuts a document into values, which serde parses.
pub(super) struct Document<'a> {
    input: Input<'a>,
    item: Vec<u8>,
}

impl<'a> Document<'a> {
    pub(super) fn new(input: Input<'a>) -> Self {
        Self { input, item: Vec::new() }
    }

    fn descend(&mut self, keys: &[&str], each: &mut Each<'_>) -> Result<Value, ReportError> {
        let mut rest = Map::new();
        match keys {
            [] if self.take(b'[')? => self.members(b']', |document| each(document.value()?))?,
            [wanted, deeper @ ..] if self.take(b'{')? => self.members(b'}', |document| {
                let key = document.value()?.text();
                document.expect(b':')?;
                let value = if key == *wanted { document.descend(deeper, each)? } else { document.value()? };
                rest.insert(key, value);
                Ok(())
            })?,
            _ => {
                let line = self.input.line();
                if !self.value()?.is_null() {
                    return Err(ReportError::at_line(
                        line,
                        if keys.is_empty() { "expected a list" } else { "expected an object" },
                    ));
                }
            }
        }
        Ok(rest.into())
    }

    fn members(
        &mut self,
        end: u8,
        mut read: impl FnMut(&mut Self) -> Result<(), ReportError>,
    ) -> Result<(), ReportError> {
        while !self.take(end)? {
            read(self)?;
            if self.peek()? != Some(end) {
                self.expect(b',')?;
            }
        }
        Ok(())
    }

    fn value(&mut self) -> Result<Value, ReportError> {
        let (line, bytes) = self.raw_value()?;
        parse(bytes).map_err(|error| {
            let line = line + error.line().saturating_sub(1) as u64;
            match json_cause(&error) {
                cause if cause.starts_with("recursion") => {
                    ReportError::Limit(format!("line {line}: nested over 128 deep"))
                }
                cause => ReportError::at_line(line, cause),
            }
        })
    }

    /// The next value's first line and its text.
    pub(super) fn raw_value(&mut self) -> Result<(u64, &[u8]), ReportError> {
        self.peek()?;
        self.input.start_item();
        self.item.clear();
        let (line, mut extent) = (self.input.line(), Extent::default());
        loop {
            let chunk = self.input.fill_buf()?;
            if chunk.is_empty() {
                return Err(ReportError::at_line(self.input.line(), CUT_OFF));
            }
            let end = extent.end_in(chunk);
            let length = end.unwrap_or(chunk.len());
            self.item.extend_from_slice(&chunk[..length]);
            self.input.consume(length);
            if end.is_some() {
                return Ok((line, &self.item));
            }
        }
    }

    pub(super) fn peek(&mut self) -> Result<Option<u8>, ReportError> {
        loop {
            let chunk = self.input.fill_buf()?;
            let (next, blanks) =
                (chunk.trim_ascii_start().first().copied(), chunk.len() - chunk.trim_ascii_start().len());
            self.input.consume(blanks);
            if next.is_some() || blanks == 0 {
                return Ok(next);
            }
        }
    }

    pub(super) fn take(&mut self, mark: u8) -> Result<bool, ReportError> {
        let is_next = self.peek()? == Some(mark);
        self.input.consume(usize::from(is_next));
        Ok(is_next)
    }

    fn expect(&mut self, mark: u8) -> Result<(), ReportError> {
        if self.take(mark)? {
            return Ok(());
        }
        let cause = if self.peek()?.is_none() { CUT_OFF.into() } else { format!("expected `{}`", char::from(mark)) };
        Err(ReportError::at_line(self.input.line(), cause))
    }

    /// A second document would be lost in silence. What a shell prints after the first is not.
    fn end(&mut self) -> Result<(), ReportError> {
        match self.peek()? {
            Some(b'{') => {
                Err(ReportError::at_line(self.input.line(), "a second report follows; give each a file of its own"))
            }
            _ => Ok(()),
        }
    }
}

/// Finds where a value ends, across chunks.
#[derive(Default)]
struct Extent {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Extent {
    fn end_in(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < chunk.len() {
            if std::mem::take(&mut self.is_escaped) {
                at += 1;
                continue;
            } else if self.is_in_string {
                at += memchr::memchr2(b'"', b'\\', &chunk[at..])?;
            }
            match chunk[at] {
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' | b',' if self.depth == 0 => return Some(at),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            at += 1;
            if self.depth == 0 && !self.is_in_string && matches!(chunk[at - 1], b'"' | b'}' | b']') {
                return Some(at);
            }
        }
        None
    }
}
