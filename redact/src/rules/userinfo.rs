//! `user:password`, in a URL or on a command line.

use std::sync::LazyLock;

use regex::Regex;

use super::after;
use crate::names::{is_no_secret, looks_secret};
use crate::span::{Kind, Span, pattern};

static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) (?: curl|wget|http ) \ [^\n]{0,300}? (?: -u|--user|--proxy-user|--auth ) [\ =]? ["']? [^\ :"'\n]* : ([^\ "'\n]+)
           | (?: mysql|mysqldump|mariadb ) \ (?: [^\n]{0,300}? \ )? -p ["']? ([^\ "'\n]+)
           | (?: sshpass|docker\ login|redis-cli ) \ (?: [^\n]{0,300}? \ )? (?: -p|-a ) \ ["']? ([^\ "'\n]{6,})"#,
    )
});
static PROGRAM: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?:curl|wget|mysql|mysqldump|mariadb|sshpass|docker login|redis-cli) "));

pub(super) fn find(text: &str, spans: &mut Vec<Span>) {
    if memchr::memchr(b'@', text.as_bytes()).is_some() {
        for scheme_end in memchr::memmem::find_iter(text.as_bytes(), "://") {
            find_in_url(text, scheme_end + 3, spans);
        }
    }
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
