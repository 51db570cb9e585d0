//! `user:password`, in a URL or on a command line.

use std::sync::LazyLock;

use regex::Regex;

use super::{after, before, in_windows};
use crate::names::{is_no_secret, looks_secret};
use crate::span::{Kind, Span, pattern};
use crate::triggers::{Hits, windows};

static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) (?: curl|wget|http ) \ [^\n]{0,300}? (?: -u|--user|--proxy-user|--auth ) [\ =]? ["']? [^\ :"'\n]* : ([^\ "'\n]+)
           | (?: mysql|mysqldump|mariadb ) \ (?: [^\n]{0,300}? \ )? -p ["']? ([^\ "'\n]+)
           | (?: sshpass|docker\ login|redis-cli ) \ (?: [^\n]{0,300}? \ )? (?: -p|-a ) \ ["']? ([^\ "'\n]{6,})"#,
    )
});
static PROGRAM: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?:curl|wget|mysql|mysqldump|mariadb|sshpass|docker login|redis-cli) "));

pub(super) fn find(text: &str, hits: &Hits, spans: &mut Vec<Span>) {
    let mut latest = None;
    for &at in &hits.ats {
        let head = before(text, at, 2048);
        let word = &head[head.bytes().rposition(|byte| b" \n\t\"<>".contains(&byte)).map_or(0, |gap| gap + 1)..];
        match word.rfind("://").map(|scheme_end| at - word.len() + scheme_end + 3) {
            Some(start) if latest.replace(start) != Some(start) => find_in_url(text, start, spans),
            Some(_) => {}
            None => spans.extend(
                in_driver_address(word, after(text, at, 6))
                    .map(|password| Span::new(at - password.len()..at, Kind::Password)),
            ),
        }
    }
    in_windows(text, windows(text, hits.programs.iter().copied(), 0), spans, find_in_commands);
}

/// The password that `word` ends with, in Go's `user:password@tcp(…)` or Oracle's `thin:user/password@…`.
fn in_driver_address<'a>(word: &'a str, rest: &str) -> Option<&'a str> {
    let (_, password) = match word.split_once("jdbc:oracle:") {
        Some((_, login)) => login.split_once('/')?,
        None => word
            .split_once(':')
            .filter(|_| rest.starts_with("@tcp(") || rest.starts_with("@unix(") || rest.starts_with("@("))?,
    };
    (!is_no_secret(password)).then_some(password)
}

fn find_in_commands(text: &str, spans: &mut Vec<Span>) {
    for program in PROGRAM.find_iter(text) {
        let command = COMMAND.captures(after(text, program.start(), 1024));
        if let Some(password) = command.and_then(|command| command.iter().skip(1).flatten().next())
            && !is_no_secret(password.as_str())
        {
            spans.push(Span::new(program.start() + password.start()..program.start() + password.end(), Kind::Password));
        }
    }
}

fn find_in_url(text: &str, start: usize, spans: &mut Vec<Span>) {
    let url = after(text, start, 2048).split([' ', '\n', '\t', '"', '<', '>']).next().unwrap_or_default();
    let Some(first_at) = url.find('@') else { return };
    // People leave `@`, `/` and `#` unescaped in a password, so it ends at the last `@` before the path.
    let host_end = url[first_at..].find(['/', '?', ',']).map_or(url.len(), |length| first_at + length);
    let userinfo = &url[..url[..host_end].rfind('@').unwrap_or(first_at)];
    let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    let is_port = password.split_once(['/', '?', '#']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    if user.contains(['/', '?', '#', '[']) || is_port {
        return;
    }
    if user.len() >= 16 && looks_secret(user) {
        spans.push(Span::new(start..start + user.len(), Kind::Token));
    }
    if !is_no_secret(password) {
        spans.push(Span::new(start + user.len() + 1..start + userinfo.len(), Kind::Password));
    }
}
