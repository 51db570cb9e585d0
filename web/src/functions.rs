//! What templates can ask for.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, ErrorKind, Value, context};
use testlake_proto::{Problem, ProblemKind, Timestamp};

use crate::api::address;
use crate::{Api, Parameters, files, pixels};

/// Of a text capture on one page.
const PAGE_BYTES: usize = 128 << 10;
/// A larger HAR is offered as text and as a download.
const MAX_JSON_BYTES: usize = 16 << 20;

fn failed(problem: Problem) -> Error {
    Error::new(ErrorKind::InvalidOperation, "the API refused").with_source(problem)
}

/// Texts are the path's segments. Maps and named arguments are parameters, of which a later one wins.
fn request(arguments: Rest<ValueOrKwargs>) -> Result<(Vec<String>, Parameters), Error> {
    let arguments = arguments.into_values();
    let (arguments, named): (&[Value], Kwargs) = from_args(&arguments)?;
    let (maps, segments): (Vec<&Value>, Vec<&Value>) =
        arguments.iter().partition(|argument| argument.as_object().is_some());
    let mut parameters = Parameters::new();
    let text = |value: Value| match value.kind() {
        ValueKind::None => String::new(),
        ValueKind::Bool => value.is_true().to_string(),
        _ => value.to_string(),
    };
    for map in maps {
        for name in map.try_iter()? {
            parameters.insert(name.to_string(), text(map.get_item(&name)?));
        }
    }
    for name in named.args() {
        parameters.insert(name.into(), text(named.get(name)?));
    }
    Ok((segments.into_iter().map(Value::to_string).collect(), parameters))
}

fn ask(api: &dyn Api, arguments: Rest<ValueOrKwargs>) -> Result<Result<Value, Problem>, Error> {
    let (route, parameters) = request(arguments)?;
    let answer = api.get(&address(&[vec!["v1".into()], route].concat(), &parameters));
    Ok(answer.and_then(|json| serde_json::from_slice(&json).map_err(|cause| ProblemKind::Internal.because(cause))))
}

/// `owner` is anything with the capture's `project` and `run_id`. `None` for content that has expired.
fn content(api: &dyn Api, digest: &str, owner: &Value) -> Result<Option<axum::body::Bytes>, Error> {
    let [project, run_id] = ["project", "run_id"].map(|name| owner.get_attr(name).unwrap_or_default().to_string());
    match api.capture(digest, &project, &run_id) {
        Err(problem) if problem.kind == ProblemKind::NotFound => Ok(None),
        content => content.map(Some).map_err(failed),
    }
}

pub(crate) fn add_to(templates: &mut Environment<'static>) {
    templates.add_function("link", |arguments: Rest<ValueOrKwargs>| {
        request(arguments).map(|(route, parameters)| address(&route, &parameters))
    });
    templates
        .add_function("asset", |name: &str| Value::from_safe_string(files::asset(name).unwrap_or_default().into()));
    templates.add_function("now", || Timestamp::now().to_string());
    templates.add_function("only", |map: Value, names: Rest<String>| {
        Value::from_pairs(
            names.iter().filter_map(|name| Some((name.clone(), map.get_attr(name).ok().filter(Value::is_true)?))),
        )
    });
}

/// The functions that ask on one caller's behalf.
pub(crate) fn asking(shared: &Arc<dyn Api>) -> Value {
    let api = shared.clone();
    let get = Value::from_function(move |arguments: Rest<ValueOrKwargs>| ask(&*api, arguments)?.map_err(failed));
    let api = shared.clone();
    let find = Value::from_function(move |arguments: Rest<ValueOrKwargs>| match ask(&*api, arguments)? {
        Err(problem) if problem.kind == ProblemKind::NotFound => Ok(Value::from(())),
        answer => answer.map_err(failed),
    });
    let api = shared.clone();
    let capture_text = Value::from_function(move |digest: &str, owner: Value, page: Option<usize>| {
        let text = content(&*api, digest, &owner)?.map(|content| {
            let (text, page) = (String::from_utf8_lossy(&content), page.unwrap_or(1).max(1));
            let [start, end] = [page - 1, page].map(|page| text.floor_char_boundary(page.saturating_mul(PAGE_BYTES)));
            context! { text => &text[start..end], page, pages => text.len().div_ceil(PAGE_BYTES) }
        });
        Ok::<_, Error>(text)
    });
    let api = shared.clone();
    let capture_json = Value::from_function(move |digest: &str, owner: Value| {
        let content = content(&*api, digest, &owner)?.filter(|content| content.len() <= MAX_JSON_BYTES);
        Ok::<_, Error>(content.and_then(|content| serde_json::from_slice::<Value>(&content).ok()))
    });
    let api = shared.clone();
    let image_data = Value::from_function(move |digest: &str, owner: Value| {
        // Told by its content, so that a page or an SVG never enters a report.
        let inline = |content: axum::body::Bytes| {
            Some(format!(
                "data:{};base64,{}",
                image::guess_format(&content).ok()?.to_mime_type(),
                STANDARD.encode(&content)
            ))
        };
        Ok::<_, Error>(content(&*api, digest, &owner)?.and_then(inline).map(Value::from_safe_string))
    });
    let api = shared.clone();
    let changed_share = Value::from_function(move |one: &str, one_owner: Value, other: &str, other_owner: Value| {
        if one == other {
            return Ok(Some(0.0));
        }
        let images = content(&*api, one, &one_owner)?.zip(content(&*api, other, &other_owner)?);
        Ok::<_, Error>(
            images.and_then(|(one, other)| pixels::compare(&one, &other).ok()).map(|difference| difference.share),
        )
    });
    context! { get, find, capture_text, capture_json, image_data, changed_share }
}
