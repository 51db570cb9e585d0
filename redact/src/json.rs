//! JSON, HAR included, masked by its structure. What is not masked keeps its exact spelling.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::masker::Masker;
use crate::names::{is_auth_header, is_one_of, secret_field, secret_name};
use crate::span::Kind;

/// Deeper levels are scanned as text.
pub(crate) const MAX_DEPTH: usize = 64;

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

/// `text` as a document, if it is a JSON object or array.
pub(crate) fn parse(text: &str) -> Option<&RawValue> {
    text.trim_ascii_start().starts_with(['{', '[']).then(|| serde_json::from_str(text).ok())?
}

/// `None` when there is nothing to mask.
pub(crate) fn mask(masker: &mut Masker<'_>, document: &RawValue, depth: usize) -> Option<String> {
    rewrite(masker, document, Place::Plain, depth)
}

/// As [`mask`], for an API capture, whose top level is a request or a response.
pub(crate) fn mask_message(masker: &mut Masker<'_>, document: &RawValue) -> Option<String> {
    rewrite(masker, document, Place::Message, 0)
}

fn rewrite(masker: &mut Masker<'_>, value: &RawValue, place: Place, depth: usize) -> Option<String> {
    let raw = value.get();
    match raw.as_bytes().first()? {
        b'{' | b'[' if depth >= MAX_DEPTH => masker.masked(raw, depth).map(|masked| quote(&masked)),
        b'{' => rewrite_object(masker, &members(value), place, depth + 1),
        b'[' => rewrite_array(masker, value, place, depth + 1),
        b'"' => rewrite_scalar(masker, &string(value)?, place, depth + 1),
        b't' | b'f' | b'n' => None,
        // `"pass": 41` and `"token": 0` count things.
        _ if raw.len() < 3 => None,
        _ => rewrite_scalar(masker, raw, place, depth + 1),
    }
}

fn rewrite_scalar(masker: &mut Masker<'_>, text: &str, place: Place, depth: usize) -> Option<String> {
    let masked = match place {
        Place::Secret(kind) => masker.masked_secret(text, kind),
        Place::Jar | Place::Cookies => masker.masked_secret(text, Kind::Cookie),
        Place::Base64 => match STANDARD.decode(text) {
            Ok(body) => crate::capture::masked_body(masker, &body, depth).map(|masked| STANDARD.encode(masked)),
            Err(_) => masker.masked(text, depth),
        },
        _ => masker.masked(text, depth),
    };
    masked.map(|masked| quote(&masked))
}

fn rewrite_array(masker: &mut Masker<'_>, array: &RawValue, place: Place, depth: usize) -> Option<String> {
    let items: Vec<&RawValue> = serde_json::from_str(array.get()).ok()?;
    // `["Authorization", "Bearer …"]`
    let pair_kind = (items.len() == 2).then(|| string(items[0]).and_then(|name| secret_name(&name))).flatten();
    let is_list_of_names = string(items.last()?).is_some_and(|last| crate::names::is_wordy(&last));
    let mut rewritten = Rewritten::default();
    for (position, item) in items.into_iter().enumerate() {
        let removed = match place {
            Place::Cookies => Some("cookie".into()),
            Place::Headers => header_name(item).filter(|name| is_auth_header(name)),
            _ => None,
        };
        let place = match (pair_kind, place) {
            (Some(kind), _) if position == 1 && !is_list_of_names => Place::Secret(kind),
            (_, Place::Cookies) => Place::Jar,
            (_, Place::Headers | Place::Message) => Place::Plain,
            _ => place,
        };
        // A value that is about to be removed is still read, so that its copies are masked.
        let masked = rewrite(masker, item, place, depth);
        match removed {
            Some(name) => rewritten.remove(masker, &name),
            None => rewritten.keep(None, item, masked),
        }
    }
    rewritten.finish('[', ']')
}

fn header_name(header: &RawValue) -> Option<Cow<'_, str>> {
    if header.get().starts_with('[') {
        return string(serde_json::from_str::<Vec<&RawValue>>(header.get()).ok()?.first()?);
    }
    text_member(&members(header), "name key")
}

fn rewrite_object(masker: &mut Masker<'_>, members: &Members<'_>, place: Place, depth: usize) -> Option<String> {
    // In `{"name": "X-Auth-Token", "value": …}` and `{"selector": "#password", "value": …}` a sibling names the value.
    let has_value = members.iter().any(|(_, name, _)| name == "value" || name == "text");
    let sibling_kind = has_value.then(|| {
        let named = text_member(members, "name key type").and_then(|name| masker.project.secret_entry(&name, ""));
        named.or_else(|| text_member(members, "selector locator").and_then(|field| secret_field(&field)))
    });
    let is_base64 = has_value && text_member(members, "encoding").as_deref() == Some("base64");
    let is_named_entry = has_value && text_member(members, "name").is_some();

    let mut rewritten = Rewritten::default();
    for (key, name, value) in members {
        let is_container = value.get().starts_with(['{', '[']);
        let inner = match (place, name.as_ref(), sibling_kind.flatten()) {
            (Place::Message, "headers", _) if is_container => Place::Headers,
            (Place::Message, "cookies", _) if is_container => Place::Cookies,
            (_, "params", _) if is_typing(members) => Place::Typing,
            (Place::Typing, "value" | "text", kind) => Place::Secret(kind.unwrap_or(Kind::Input)),
            (_, "__playwright_value_", _) => {
                let field: Vec<_> = ["type", "name", "id", "autocomplete"]
                    .into_iter()
                    .filter_map(|name| text_member(members, name))
                    .collect();
                Place::Secret(secret_field(&field.join(" ")).unwrap_or(Kind::Input))
            }
            (_, "request" | "response", _) => Place::Message,
            (_, "cookies" | "localStorage" | "sessionStorage", _) if is_container => Place::Jar,
            (Place::Jar | Place::Cookies, name, _) if name == "value" || !is_named_entry => Place::Jar,
            (_, "text", _) if is_base64 => Place::Base64,
            (_, "value" | "text", Some(kind)) | (Place::Secret(kind), "value" | "text", _) => Place::Secret(kind),
            _ => match masker.project.secret_entry(name, value.get().trim_start_matches('"')) {
                Some(_) if is_one_of(name, "pass") && !value.get().starts_with('"') => Place::Plain,
                Some(kind) => Place::Secret(kind),
                None if place == Place::Headers && is_auth_header(name) => Place::Secret(Kind::Token),
                None => Place::Plain,
            },
        };
        let masked = rewrite(masker, value, inner, depth);
        match place {
            Place::Headers if is_auth_header(name) => rewritten.remove(masker, name),
            Place::Cookies => rewritten.remove(masker, "cookie"),
            _ => {
                let masked_key = masker.masked(name, MAX_DEPTH).map(|masked| quote(&masked));
                rewritten.keep(Some((key, masked_key)), value, masked);
            }
        }
    }
    rewritten.finish('{', '}')
}

fn is_typing(call: &Members<'_>) -> bool {
    const METHODS: &str = "fill type pressSequentially insertText keyboardType keyboardInsertText";
    let title = text_member(call, "title apiName").unwrap_or_default();
    text_member(call, "method").is_some_and(|method| is_one_of(&method, METHODS))
        || is_one_of(title.rsplit('.').next().unwrap_or_default(), METHODS)
        || ["Fill ", "Type ", "Press sequentially ", "Insert "].iter().any(|verb| title.starts_with(verb))
}

/// The parts of a container, joined again only if one of them changed.
#[derive(Default)]
struct Rewritten<'a> {
    parts: Vec<(Option<Cow<'a, str>>, Cow<'a, str>)>,
    changed: bool,
}

impl<'a> Rewritten<'a> {
    fn keep(&mut self, key: Option<(&'a RawValue, Option<String>)>, value: &'a RawValue, masked: Option<String>) {
        let mut choose = |original: &'a RawValue, masked: Option<String>| {
            self.changed |= masked.is_some();
            masked.map_or(Cow::Borrowed(original.get()), Cow::Owned)
        };
        let part = (key.map(|(key, masked)| choose(key, masked)), choose(value, masked));
        self.parts.push(part);
    }

    fn remove(&mut self, masker: &mut Masker<'_>, header: &str) {
        self.changed = true;
        let name = masker.masked(header, MAX_DEPTH).unwrap_or_else(|| header.to_lowercase());
        masker.record.insert(format!("header:{name}"));
    }

    fn finish(self, open: char, close: char) -> Option<String> {
        let mut text = self.changed.then(|| String::from(open))?;
        for (position, (key, value)) in self.parts.iter().enumerate() {
            text.extend((position > 0).then_some(','));
            text.extend(key.iter().flat_map(|key| [key.as_ref(), ":"]));
            text.push_str(value);
        }
        text.push(close);
        Some(text)
    }
}

/// An object's members in order, repeated keys included: the key as written, the key decoded, the value.
type Members<'a> = Vec<(&'a RawValue, Cow<'a, str>, &'a RawValue)>;

fn members(object: &RawValue) -> Members<'_> {
    struct InOrder;
    impl<'a> Visitor<'a> for InOrder {
        type Value = Members<'a>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut object: M) -> Result<Members<'a>, M::Error> {
            let mut members = Vec::new();
            while let Some((key, value)) = object.next_entry()? {
                members.push((key, string(key).unwrap_or_default(), value));
            }
            Ok(members)
        }
    }
    serde_json::Deserializer::from_str(object.get()).deserialize_map(InOrder).unwrap_or_default()
}

fn text_member<'a>(members: &Members<'a>, names: &str) -> Option<Cow<'a, str>> {
    names.split(' ').find_map(|wanted| string(members.iter().find(|(_, name, _)| name == wanted)?.2))
}

fn string(value: &RawValue) -> Option<Cow<'_, str>> {
    let inside = value.get().strip_prefix('"')?.strip_suffix('"')?;
    if !inside.contains('\\') {
        return Some(Cow::Borrowed(inside));
    }
    // Half a surrogate pair cannot be decoded; the string is then scanned as it is written.
    Some(String::deserialize(value).map_or(Cow::Borrowed(inside), Cow::Owned))
}

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
