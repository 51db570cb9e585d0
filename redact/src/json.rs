//! JSON, HAR included, masked by its structure. What is not masked keeps its exact spelling.

use std::borrow::Cow;
use std::cell::{LazyCell, OnceCell};
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::json_tree::{MAX_DEPTH, Node};
use crate::masker::Masker;
use crate::names::{is_auth_header, is_one_of, is_wordy, secret_field, secret_name};
use crate::span::Kind;

/// What the place of a value says about it.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Plain,
    /// Under a sensitive name.
    Secret(Kind),
    /// Text in base64, as in a HAR's `content`.
    Base64,
    /// A request or a response.
    Message,
    /// A message's own headers or cookies, from which credentials are removed.
    Headers,
    Cookies,
    /// The parameters of a call that types, in a Playwright trace.
    Typing,
    /// Cookies or web storage elsewhere, whose values are masked whatever their names.
    Jar,
}

/// `None` when there is nothing to mask. An API capture `is_message`: its top level is a request or a response.
pub(crate) fn mask(
    masker: &mut Masker<'_>,
    text: &str,
    document: &Node<'_>,
    is_message: bool,
    depth: usize,
) -> Option<String> {
    // Each document within a string counts for more, as its text is unescaped once again.
    let mut rewrite = Rewrite { masker, edits: Vec::new(), depth: depth + 8 };
    rewrite.value(document, if is_message { Place::Message } else { Place::Plain });
    let (mut masked, mut copied) = (String::with_capacity(rewrite.edits.first().map(|_| text.len())?), 0);
    for (range, replacement) in rewrite.edits {
        masked.extend([&text[copied..range.start], &replacement]);
        copied = range.end;
    }
    Some(masked + &text[copied..])
}

struct Rewrite<'m, 'a> {
    masker: &'m mut Masker<'a>,
    /// In order, and apart.
    edits: Vec<(Range<usize>, String)>,
    depth: usize,
}

impl Rewrite<'_, '_> {
    fn value(&mut self, node: &Node<'_>, place: Place) {
        let text = match node.raw.as_bytes() {
            [b'{', ..] => return self.object(node, place),
            [b'[', ..] => return self.array(node, place),
            [b'"', ..] => node.string().unwrap_or_default(),
            // `"pass": 41` and `"token": 0` count things.
            [b't' | b'f' | b'n', ..] | [_] | [_, _] => return,
            _ => node.raw.into(),
        };
        let (masker, depth) = (&mut *self.masker, self.depth);
        let masked = match place {
            Place::Secret(kind) => masker.masked_secret(&text, kind),
            Place::Jar | Place::Cookies => masker.masked_secret(&text, Kind::Cookie),
            Place::Base64 => match STANDARD.decode(&*text) {
                Ok(body) => crate::capture::masked_body(masker, &body, depth).map(|masked| STANDARD.encode(masked)),
                Err(_) => masker.masked(&text, depth),
            },
            _ => masker.masked(&text, depth),
        };
        self.edits.extend(masked.map(|masked| (node.end - node.raw.len()..node.end, quote(masked))));
    }

    fn array(&mut self, array: &Node<'_>, place: Place) {
        // `["Authorization", "Bearer …"]`
        let pair_kind = match &array.children[..] {
            [name, value] => name
                .string()
                .and_then(|name| secret_name(&name))
                .filter(|_| !value.string().is_some_and(|last| is_wordy(&last))),
            _ => None,
        };
        self.children(array, |_, position, item| {
            let removed = match place {
                Place::Cookies => Some("cookie".into()),
                Place::Headers => item
                    .text_member(&["name", "key"])
                    .or_else(|| item.children.first().filter(|first| first.key.is_empty())?.string())
                    .filter(|name| is_auth_header(name)),
                _ => None,
            };
            match (pair_kind, place) {
                (Some(kind), _) if position == 1 => (Place::Secret(kind), removed),
                (_, Place::Cookies) => (Place::Jar, removed),
                (_, Place::Headers | Place::Message) => (Place::Plain, removed),
                _ => (place, removed),
            }
        });
    }

    fn object(&mut self, object: &Node<'_>, place: Place) {
        // In `{"name": "X-Auth-Token", "value": …}` and `{"selector": "#password", "value": …}` a sibling names the value.
        let sibling_kind = |masker: &Masker<'_>| {
            let named =
                object.text_member(&["name", "key", "type"]).and_then(|name| masker.project.secret_entry(&name, ""));
            named.or_else(|| secret_field(&object.text_member(&["selector", "locator"])?))
        };
        // Worked out once: an object can repeat a key without end.
        let (siblings, typing, entry) = (
            OnceCell::new(),
            LazyCell::new(|| is_typing(object)),
            LazyCell::new(|| {
                object.text_member(&["name"]).is_some() && object.children.iter().any(|member| member.name() == "value")
            }),
        );
        let (encoding, field) =
            (LazyCell::new(|| object.text_member(&["encoding"])), LazyCell::new(|| field_kind(object)));
        self.children(object, |masker, _, member| {
            let name = member.name();
            let named =
                matches!(&*name, "value" | "text").then(|| *siblings.get_or_init(|| sibling_kind(masker))).flatten();
            let inner = match (place, &*name, named) {
                (Place::Message, "headers", _) if member.is_container() => Place::Headers,
                (Place::Message, "cookies", _) if member.is_container() => Place::Cookies,
                (_, "params", _) if *typing => Place::Typing,
                (Place::Typing, "value" | "text", kind) => Place::Secret(kind.unwrap_or(Kind::Input)),
                (_, "__playwright_value_", _) => Place::Secret(*field),
                (_, "request" | "response", _) => Place::Message,
                (_, "cookies" | "localStorage" | "sessionStorage", _) if member.is_container() => Place::Jar,
                (Place::Jar | Place::Cookies, name, _) if name == "value" || !*entry => Place::Jar,
                (_, "text", _) if encoding.as_deref() == Some("base64") => Place::Base64,
                (_, _, Some(kind)) | (Place::Secret(kind), "value" | "text", _) => Place::Secret(kind),
                _ => match masker.project.secret_entry(&name, member.raw.trim_start_matches('"')) {
                    Some(_) if is_one_of(&name, "pass") && !member.raw.starts_with('"') => Place::Plain,
                    Some(kind) => Place::Secret(kind),
                    None if place == Place::Headers && is_auth_header(&name) => Place::Secret(Kind::Token),
                    None => Place::Plain,
                },
            };
            match place {
                Place::Headers if is_auth_header(&name) => (inner, Some(name)),
                Place::Cookies => (inner, Some("cookie".into())),
                _ => (inner, None),
            }
        });
    }

    /// `judge` gives a child's place, and the header's name if it is to be removed.
    fn children<'t>(
        &mut self,
        parent: &Node<'t>,
        judge: impl Fn(&Masker<'_>, usize, &Node<'t>) -> (Place, Option<Cow<'t, str>>),
    ) {
        let (children, mut has_kept) = (&parent.children, false);
        for (position, child) in children.iter().enumerate() {
            let ((place, removed), known) = (judge(self.masker, position, child), self.edits.len());
            let masked_key = self.masker.masked(&child.name(), MAX_DEPTH);
            self.edits.extend(masked_key.map(|masked| (child.start..child.start + child.key.len(), quote(masked))));
            // A value that is about to be removed is still read, so that its copies are masked.
            self.value(child, place);
            let Some(header) = removed else {
                has_kept = true;
                continue;
            };
            let header = self.masker.masked(&header, MAX_DEPTH).unwrap_or_else(|| header.to_lowercase());
            self.masker.record.insert(format!("header:{header}"));
            // One of its commas goes with it.
            let range = if has_kept {
                children[position - 1].end..child.end
            } else {
                child.start..children.get(position + 1).map_or(child.end, |next| next.start)
            };
            self.edits.truncate(known);
            self.edits.push((range, String::new()));
        }
    }
}

fn is_typing(call: &Node<'_>) -> bool {
    const METHODS: &str = "fill type pressSequentially insertText keyboardType keyboardInsertText";
    let title = call.text_member(&["title", "apiName"]).unwrap_or_default();
    call.text_member(&["method"]).is_some_and(|method| is_one_of(&method, METHODS))
        || is_one_of(title.rsplit('.').next().unwrap_or_default(), METHODS)
        || ["Fill ", "Type ", "Press sequentially ", "Insert "].iter().any(|verb| title.starts_with(verb))
}

/// From a field's attributes in a trace's snapshot.
fn field_kind(attributes: &Node<'_>) -> Kind {
    let names: Vec<_> =
        ["type", "name", "id", "autocomplete"].into_iter().filter_map(|name| attributes.text_member(&[name])).collect();
    secret_field(&names.join(" ")).unwrap_or(Kind::Input)
}

fn quote(text: String) -> String {
    serde_json::Value::from(text).to_string()
}
