//! The template engine, and how each kind of template escapes users' text.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, Output, State, UndefinedBehavior, Value, context};
use testlake_proto::{Problem, ProblemKind};

use crate::{Api, Parameters, files, filters, functions};

const MARKDOWN: &str = "markdown";
const JIRA: &str = "jira";

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_loader(|name| Ok(files::template(name)));
    templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().expect("it is valid"));
    templates.set_undefined_behavior(UndefinedBehavior::Chainable);
    templates.set_auto_escape_callback(|name| match name.rsplit('.').next() {
        Some("md") => AutoEscape::Custom(MARKDOWN.into()),
        Some("jira") => AutoEscape::Custom(JIRA.into()),
        _ => AutoEscape::Html,
    });
    templates.set_formatter(format);
    filters::add_to(&mut templates);
    functions::add_to(&mut templates);
    templates
});

/// The pages and reports, as one caller sees them.
#[derive(Clone)]
pub struct Site {
    pub(crate) api: Arc<dyn Api>,
    viewer: Option<String>,
}

impl Site {
    pub fn new(api: Arc<dyn Api>, viewer: Option<String>) -> Self {
        Self { api, viewer }
    }

    pub fn api(&self) -> &dyn Api {
        &*self.api
    }

    /// The template sees the path's parts as `path`, and the query's as `query`. Blocks.
    pub fn render(
        &self,
        template: &str,
        path: &Parameters,
        query: &Parameters,
        out: impl Write,
    ) -> Result<(), Problem> {
        render(
            template,
            context! { path => Serde(path), query => Serde(query), viewer => self.viewer.clone(), ..functions::asking(&self.api) },
            out,
        )
    }
}

pub(crate) fn render(template: &str, context: Value, out: impl Write) -> Result<(), Problem> {
    let rendered =
        TEMPLATES.get_template(template).and_then(|template| template.render_captured_to(context, out).map(drop));
    rendered.map_err(|error| {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        causes
            .find_map(|cause| cause.downcast_ref::<Problem>())
            .cloned()
            .unwrap_or_else(|| ProblemKind::Internal.because(testlake_proto::with_causes(&error)))
    })
}

/// Null prints as nothing.
fn format(out: &mut Output<'_>, state: &mut State<'_, '_>, value: &Value) -> Result<(), Error> {
    let AutoEscape::Custom(markup) = state.auto_escape() else {
        return if value.is_none() { Ok(()) } else { minijinja::escape_formatter(out, state, value) };
    };
    let text = match value.as_str() {
        _ if value.is_none() => String::new(),
        Some(text) if !value.is_safe() => {
            filters::inert_line(text).chars().map(|letter| escaped(letter, markup)).collect()
        }
        _ => value.to_string(),
    };
    Ok(out.write_str(&text)?)
}

/// Both read a character reference as the character, and never as markup, a link or a mention.
fn escaped(letter: char, markup: &str) -> String {
    let special = if markup == JIRA { r"\{}[]|*_?-+^~!#&<>:()" } else { r"\`*_[]<>|~#&!@:$" };
    if special.contains(letter) { format!("&#{};", u32::from(letter)) } else { letter.into() }
}
