//! Tokens that only their shape gives away, from the `redact-secret` library; and private keys.

use std::sync::LazyLock;

use redact_secret::{BuiltInRegistry, DefaultPolicy, DetectionSelection, WholeInputLimits};
use regex::Regex;

use super::{after, line_before};
use crate::span::{Kind, Span, pattern};
use crate::triggers::Hits;

/// Our own rules cover what these find, and keep more of the evidence around it.
const OUR_OWN: [&str; 4] = ["generic-token", "bearer-token", "connection-string", "private-key"];

static DETECTORS: LazyLock<BuiltInRegistry> = LazyLock::new(|| {
    let all = BuiltInRegistry::with_built_in().expect("the built-in detectors load");
    all.with_detection(&DetectionSelection::exclude(OUR_OWN)).expect("the pinned library has these detectors")
});
/// Every token has such a run, so the library is spared most text.
const MIN_RUN: usize = 20;
const NEAR_BYTES: usize = 48;
/// As `testlake token` makes them.
static OWN_TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern("tlk_[0-9a-f]{64}"));
const OWN_TOKEN_LENGTH: usize = 68;
/// A key that output cut short has no END line, so its body is matched and not its end.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY[A-Z\ ]*----- (?: \s | \\[nr] )*
          ( (?: (?: \s | \\[nr] )* (?: [A-Za-z-]+:\ [^\n\\]* | [A-Za-z0-9+/=]{16,} | [A-Za-z0-9+/]*=+ ) )+
            (?: (?: \s | \\[nr] )+ [A-Za-z0-9+/=]+ (?: \s | \\[nr] )* -----END )? )",
    )
});

pub(super) fn find(text: &str, hits: &Hits, spans: &mut Vec<Span>) {
    let (mut scanned, mut keywords) = (0, hits.keywords.iter().peekable());
    for run in hits.runs.iter().filter(|run| run.len() >= MIN_RUN) {
        if run.len() >= OWN_TOKEN_LENGTH {
            let own = OWN_TOKEN.find_iter(&text[run.clone()]);
            spans.extend(own.map(|token| Span::new(run.start + token.start()..run.start + token.end(), Kind::Token)));
        }
        while keywords.next_if(|keyword| **keyword + NEAR_BYTES < run.start).is_some() {}
        let is_announced =
            keywords.peek().is_some_and(|keyword| **keyword < run.start && !text[**keyword..run.start].contains('\n'));
        let (bytes, mut start) = (&text.as_bytes()[run.clone()], 0);
        let mut parts = memchr::memchr2_iter(b'/', b'+', bytes)
            .chain([bytes.len()])
            .map(|end| &bytes[std::mem::replace(&mut start, end + 1)..end]);
        if run.end <= scanned || !parts.any(|part| part.len() >= MIN_RUN && may_be_a_token(part, is_announced)) {
            continue;
        }
        // Some detectors want the vendor's name nearby, and some tokens go on past a dot.
        let start = run.start - line_before(text, run.start).len();
        let word_end = text[run.end..].find(char::is_whitespace).map_or(text.len(), |length| run.end + length);
        scanned = word_end + after(text, word_end, 64).lines().next().map_or(0, str::len);
        scan(text, start..scanned, spans);
        scanned = word_end;
    }
    if hits.keywords.iter().any(|keyword| text[..=*keyword].ends_with("PRIVATE KEY")) {
        for body in PRIVATE_KEY.captures_iter(text).filter_map(|key| key.get(1)) {
            let length = body.as_str().trim_end_matches("-----END").trim_end().len();
            spans.push(Span::new(body.start()..body.start() + length, Kind::PrivateKey));
        }
    }
}

/// A UUID or a hash is one only after a word such as "key": alone it has no vendor's mark.
fn may_be_a_token(run: &[u8], is_announced: bool) -> bool {
    let is_hex = run.iter().fold(true, |is_hex, byte| is_hex & matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    let count = |test: fn(&u8) -> bool| run.iter().filter(|byte| test(byte)).count();
    (is_announced || !is_hex) && (count(u8::is_ascii_digit) >= 2 || count(u8::is_ascii_uppercase) >= 4)
}

fn scan(text: &str, window: std::ops::Range<usize>, spans: &mut Vec<Span>) {
    let findings = WholeInputLimits::new(usize::MAX, usize::MAX)
        .and_then(|limits| DETECTORS.scan_with_limits(&text[window.clone()], &DefaultPolicy, &limits));
    match findings {
        Ok(findings) => spans.extend(findings.iter().map(|finding| {
            Span::new(window.start + finding.range().start()..window.start + finding.range().end(), Kind::Token)
        })),
        // What could not be scanned is not kept.
        Err(_) => spans.push(Span::new(window, Kind::Secret)),
    }
}
