//! JSON as a tree of places in its text, read in one pass, so that masking can leave the rest as it was written.

use std::borrow::Cow;

/// A deeper document is scanned as text.
pub(crate) const MAX_DEPTH: usize = 64;

pub(crate) struct Node<'a> {
    /// For a member of an object, its key with the quotes.
    pub(crate) key: &'a str,
    pub(crate) raw: &'a str,
    /// Where the key starts, or else the value; and where the value ends.
    pub(crate) start: usize,
    pub(crate) end: usize,
    pub(crate) children: Vec<Node<'a>>,
}

impl<'a> Node<'a> {
    /// `text` as a document, if it is a JSON object or array.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let mut reader = Reader { text, at: 0 };
        let document = matches!(reader.peek()?, b'{' | b'[').then(|| reader.value(0))??;
        reader.peek().is_none().then_some(document)
    }

    pub(crate) fn is_container(&self) -> bool {
        self.raw.starts_with(['{', '['])
    }

    pub(crate) fn name(&self) -> Cow<'a, str> {
        unquoted(self.key).unwrap_or_default()
    }

    pub(crate) fn string(&self) -> Option<Cow<'a, str>> {
        unquoted(self.raw)
    }

    /// The first of these members that is a string.
    pub(crate) fn text_member(&self, names: &[&str]) -> Option<Cow<'a, str>> {
        let is_named =
            |child: &Node<'_>, name: &str| child.key.len() == name.len() + 2 && child.key[1..].starts_with(name);
        names.iter().find_map(|name| self.children.iter().find(|child| is_named(child, name))?.string())
    }
}

fn unquoted(raw: &str) -> Option<Cow<'_, str>> {
    let inside = raw.strip_prefix('"')?.strip_suffix('"')?;
    if !inside.as_bytes().contains(&b'\\') {
        return Some(Cow::Borrowed(inside));
    }
    // Half a surrogate pair cannot be decoded; the string is then scanned as it is written.
    Some(serde_json::from_str(raw).map_or(Cow::Borrowed(inside), Cow::Owned))
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Reader<'a> {
    fn peek(&mut self) -> Option<u8> {
        let rest = self.text.as_bytes()[self.at..].trim_ascii_start();
        self.at = self.text.len() - rest.len();
        rest.first().copied()
    }

    fn take(&mut self, mark: u8) -> Option<()> {
        (self.peek()? == mark).then(|| self.at += 1)
    }

    fn value(&mut self, depth: usize) -> Option<Node<'a>> {
        let (first, start, mut children) = (self.peek()?, self.at, Vec::new());
        match first {
            b'{' | b'[' if depth < MAX_DEPTH => {
                self.at += 1;
                let end = if first == b'{' { b'}' } else { b']' };
                while self.take(end).is_none() {
                    if !children.is_empty() {
                        self.take(b',')?;
                    }
                    children.push(if first == b'{' { self.member(depth + 1) } else { self.value(depth + 1) }?);
                }
            }
            b'"' => drop(self.string()?),
            _ => {
                self.at += self.text.as_bytes()[start..]
                    .iter()
                    .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
                    .count();
                let word = &self.text[start..self.at];
                (matches!(word, "true" | "false" | "null") || word.parse::<f64>().is_ok()).then_some(())?;
            }
        }
        Some(Node { key: "", raw: &self.text[start..self.at], start, end: self.at, children })
    }

    fn member(&mut self, depth: usize) -> Option<Node<'a>> {
        let (start, key) = (self.peek().map(|_| self.at)?, self.string()?);
        self.take(b':')?;
        Some(Node { key, start, ..self.value(depth)? })
    }

    fn string(&mut self) -> Option<&'a str> {
        let (start, bytes) = (self.at, self.text.as_bytes());
        self.take(b'"')?;
        loop {
            self.at += memchr::memchr2(b'"', b'\\', bytes.get(self.at..)?)? + 1;
            if bytes[self.at - 1] == b'"' {
                return Some(&self.text[start..self.at]);
            }
            self.at += 1;
        }
    }
}
