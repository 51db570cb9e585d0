//! How templates show a value.

use std::sync::LazyLock;

use minijinja::{Environment, HtmlEscape, Value};
use regex::Regex;
use testlake_proto::{Timestamp, fold_into, folded};

static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[A-Za-z]").expect("the pattern is valid"));
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"~REDACTED-([a-z_-]+?)-[0-9]+~").expect("the pattern is valid"));

pub(crate) fn add_to(templates: &mut Environment<'static>) {
    templates.add_filter("shown", shown);
    templates.add_filter("fenced", fenced);
    templates.add_filter("cut", cut);
    templates.add_filter("duration", duration);
    templates.add_filter("ms", |time: Option<&str>| Some(Timestamp::parse(time?)?.micros() as f64 / 1000.0));
    templates.add_filter("when", |time: Option<&str>| {
        time.and_then(|time| time.get(..16)).map(|time| time.replace('T', " "))
    });
    templates.add_filter("percent", |share: Option<f64>| share.map(|share| format!("{:.1}%", 100.0 * share)));
    templates.add_filter("from_json", |text: Option<&str>| {
        Value::from(text.and_then(|text| serde_json::from_str::<Value>(text).ok()))
    });
    templates.add_filter("pretty", |value: Value| serde_json::to_string_pretty(&value).unwrap_or_default());
}

fn plain(text: &str) -> String {
    COLOUR.replace_all(text, "").replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}

pub(crate) fn inert_line(text: &str) -> String {
    plain(text).replace(['\n', '\t'], " ")
}

/// As HTML, with a mark on each placeholder and on each match of `term`.
fn shown(text: Option<&str>, term: Option<&str>) -> Value {
    let (text, mut html, mut copied) = (plain(text.unwrap_or_default()), String::new(), 0);
    let needle = term.filter(|term| !term.is_empty()).map(folded);
    let marked = |part: &str, html: &mut String| {
        // Where each byte of the folded text came from.
        let (mut lower, mut sources, mut copied) = (String::new(), Vec::new(), 0);
        for (at, letter) in part.char_indices().filter(|_| needle.is_some()) {
            fold_into(letter.encode_utf8(&mut [0; 4]), &mut lower);
            sources.resize(lower.len(), at..at + letter.len_utf8());
        }
        for (at, hit) in needle.iter().flat_map(|needle| lower.match_indices(needle)) {
            let (start, end) = (sources[at].start.max(copied), sources[at + hit.len() - 1].end);
            *html += &format!("{}<mark>{}</mark>", HtmlEscape(&part[copied..start]), HtmlEscape(&part[start..end]));
            copied = end;
        }
        *html += &HtmlEscape(&part[copied..]).to_string();
    };
    for placeholder in PLACEHOLDER.find_iter(&text) {
        marked(&text[copied..placeholder.start()], &mut html);
        html += &format!(r#"<span class="redacted">{}</span>"#, placeholder.as_str().trim_matches('~'));
        copied = placeholder.end();
    }
    marked(&text[copied..], &mut html);
    Value::from_safe_string(html)
}

/// A block of code in Markdown, or with `"jira"` in Jira's markup, which the text cannot end.
fn fenced(text: Option<&str>, markup: Option<&str>) -> Value {
    let text = plain(text.unwrap_or_default());
    Value::from_safe_string(if markup == Some("jira") {
        format!("{{noformat}}\n{}\n{{noformat}}", text.replace('{', "{\u{200b}"))
    } else {
        let fence = "`".repeat(text.split(|letter| letter != '`').map(str::len).max().unwrap_or_default().max(2) + 1);
        format!("{fence}\n{text}\n{fence}")
    })
}

fn cut(text: Option<&str>, letters: usize) -> Option<String> {
    text.map(|text| text.char_indices().nth(letters).map_or(text.into(), |(end, _)| format!("{}…", &text[..end])))
}

fn duration(milliseconds: Option<f64>) -> Option<String> {
    Some(match milliseconds? {
        short @ ..1000.0 => format!("{short:.0} ms"),
        medium @ ..60_000.0 => format!("{:.1} s", medium / 1000.0),
        hours @ 3_600_000.0.. => {
            format!("{} h {} min", (hours / 3_600_000.0).floor(), (hours % 3_600_000.0 / 60_000.0).floor())
        }
        long => format!("{} min {} s", (long / 60_000.0).floor(), (long % 60_000.0 / 1000.0).floor()),
    })
}
