//! XML as runners write it, one element at a time. No entity is ever expanded or fetched.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, X_USER_DEFINED};
use encoding_rs_io::DecodeReaderBytesBuilder;
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};

use super::{Input, ReportError, open};

const MAX_DEPTH: usize = 128;

#[derive(Default)]
pub(super) struct Element {
    pub(super) name: String,
    attributes: Vec<(String, String)>,
    pub(super) text: String,
    pub(super) children: Vec<Element>,
}

impl Element {
    pub(super) fn find(&self, attribute: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| name.eq_ignore_ascii_case(attribute)).map(|(_, value)| value.as_str())
    }

    pub(super) fn get(&self, attribute: &str) -> &str {
        self.find(attribute).unwrap_or_default()
    }

    pub(super) fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The elements at the end of a path of names.
    pub(super) fn below<'a>(&'a self, path: &[&'a str]) -> Vec<&'a Self> {
        path.iter().fold(vec![self], |level, name| level.into_iter().flat_map(|element| element.named(name)).collect())
    }

    pub(super) fn text_below<'a>(&'a self, path: &[&'a str]) -> &'a str {
        self.below(path).first().map_or("", |element| &element.text)
    }
}

pub(super) enum Tag {
    /// With its attributes alone.
    Open(Element),
    Close(String),
}

pub(super) struct Reader {
    xml: quick_xml::Reader<Input<'static>>,
    buffer: Vec<u8>,
    encoding: &'static Encoding,
    depth: usize,
}

impl Reader {
    pub(super) fn open(path: &Path) -> Result<Self, ReportError> {
        // The parser takes only UTF-8. This encoding has a letter for each byte, and `decode` gets the bytes back.
        let bytes =
            DecodeReaderBytesBuilder::new().encoding(Some(X_USER_DEFINED)).bom_sniffing(false).build(open(path)?);
        let mut xml = quick_xml::Reader::from_reader(Input::new(bytes));
        let config = xml.config_mut();
        (config.expand_empty_elements, config.allow_dangling_amp) = (true, true);
        Ok(Self { xml, buffer: Vec::new(), encoding: UTF_8, depth: 0 })
    }

    pub(super) fn next(&mut self) -> Result<Option<Tag>, ReportError> {
        self.xml.get_mut().start_item();
        self.next_after(&mut String::new())
    }

    /// Reads the content of the element that was just opened, and its end.
    pub(super) fn fill(&mut self, mut element: Element) -> Result<Element, ReportError> {
        while let Some(Tag::Open(child)) = self.next_after(&mut element.text)? {
            element.children.push(self.fill(child)?);
        }
        Ok(element)
    }

    fn next_after(&mut self, text: &mut String) -> Result<Option<Tag>, ReportError> {
        loop {
            self.buffer.clear();
            let event = self.xml.read_event_into(&mut self.buffer);
            let line = self.xml.get_ref().line();
            match event.map_err(|error| refusal(&error, line))? {
                Event::Start(_) if self.depth == MAX_DEPTH => {
                    return Err(ReportError::Limit(format!("line {line}: nested over {MAX_DEPTH} deep")));
                }
                Event::Start(start) => {
                    self.depth += 1;
                    let element = element(&start, self.encoding);
                    return element
                        .map(|element| Some(Tag::Open(element)))
                        .ok_or_else(|| ReportError::at_line(line, "an attribute is malformed"));
                }
                Event::End(end) => {
                    self.depth -= 1;
                    return Ok(Some(Tag::Close(decode(end.local_name().as_ref(), self.encoding).into_owned())));
                }
                Event::Text(content) => text.push_str(&decode(&content, self.encoding)),
                Event::CData(content) => text.push_str(&decode(&content, self.encoding)),
                Event::GeneralRef(name) => text.push_str(&unescape(&format!("&{};", decode(&name, self.encoding)))),
                Event::Decl(declaration) => {
                    let declared = declaration.encoding().and_then(|label| Encoding::for_label(label.ok()?.as_bytes()));
                    self.encoding = declared.unwrap_or(UTF_8).output_encoding();
                }
                Event::Eof if self.depth > 0 => return Err(ReportError::at_line(line, "it is cut off")),
                Event::Eof => return Ok(None),
                _ => {}
            }
        }
    }
}

/// The library's messages quote the content.
fn refusal(error: &Error, line: u64) -> ReportError {
    let cause = match error {
        Error::Io(error) => return error.as_ref().into(),
        Error::Syntax(_) => "it is cut off, or a tag is never closed",
        Error::IllFormed(IllFormedError::MismatchedEndTag { .. } | IllFormedError::UnmatchedEndTag(_)) => {
            "an end tag does not match its start"
        }
        _ => "the XML is malformed",
    };
    ReportError::at_line(line, cause)
}

fn element(start: &BytesStart<'_>, encoding: &'static Encoding) -> Option<Element> {
    let mut element =
        Element { name: decode(start.local_name().as_ref(), encoding).into_owned(), ..Element::default() };
    for attribute in start.attributes().with_checks(false) {
        let attribute = attribute.ok()?;
        element.attributes.push((
            decode(attribute.key.as_ref(), encoding).into_owned(),
            unescape(&decode(&attribute.value, encoding)),
        ));
    }
    Some(element)
}

/// Runners declare the platform's encoding over text that is UTF-8.
fn decode<'a>(parsed: &'a str, declared: &'static Encoding) -> Cow<'a, str> {
    if parsed.is_ascii() {
        return parsed.into();
    }
    let text = String::from_utf8(X_USER_DEFINED.encode(parsed).0.into_owned());
    text.unwrap_or_else(|other| declared.decode_without_bom_handling(other.as_bytes()).0.into_owned()).into()
}

/// Unlike the library's, it takes `&#0;` and leaves what it does not know as written.
fn unescape(text: &str) -> String {
    let mut parts = text.split('&');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let resolved = part.split_once(';').and_then(|(name, rest)| {
            let code = match name.strip_prefix('#') {
                Some(number) => number
                    .strip_prefix(['x', 'X'])
                    .map_or_else(|| number.parse(), |hex| u32::from_str_radix(hex, 16))
                    .ok()?,
                None => resolve_predefined_entity(name)?.chars().next()?.into(),
            };
            Some((char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER), rest))
        });
        let (letter, rest) = resolved.unwrap_or(('&', part));
        plain.push(letter);
        plain.push_str(rest);
    }
    plain
}
