//! What makes two failures the same: the error's type, its message with the variable parts masked, and where it arose.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use xxhash_rust::xxh3::xxh3_64;

/// It changes with any rule here, since signatures are put in tickets and dashboards.
const VERSION: u32 = 1;
const MESSAGE_LINES: usize = 3;
const MESSAGE_CHARS: usize = 300;
/// Only the start of a longer line is read.
const LINE_BYTES: usize = 4096;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*[A-Za-z]"));
static TYPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?-u)^(?:E\s+)?((?:[A-Za-z_][\w$]*\.)+[A-Z][\w$]*|\w*(?:Error|Exception|Failure)|panic)(?::\s*|$)")
});
static FRAMES: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        // JavaScript; Java and .NET; Python; pytest; Go.
        r"^at (?:async )?(?:(?<function>[^(]+) \()?(?<file>[^()]+):[0-9]+:[0-9]+\)?$",
        r"^at (?:[^ ]*/)?(?<function>[^ (/]+\.[^ (/]+)\(.*\)",
        r#"^File "(?<file>[^"]+)", line [0-9]+, in (?<function>[^ ]+)"#,
        r"^(?<file>[^ ]+\.py):[0-9]+:(?: in (?<function>[^ ]+)| [A-Za-z0-9_]+)?$",
        r"^(?:Error Trace:[ \t]*)?(?<file>[^ ]+\.go):[0-9]+(?: \+0x[0-9a-f]+)?$",
    ]
    .map(pattern)
});
static LIBRARY_FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^(?: javax? | jdk | sun | com\.sun | kotlin | scala | junit
          | org\.(?: junit | testng | hamcrest | assertj | opentest4j | openqa | gradle | springframework | apache\.(?:maven|tools) )
          | System | Microsoft | NUnit | Xunit | FluentAssertions | OpenQA )\.",
    )
});
static LIBRARY_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"node_modules/|^node:|^internal/|-packages/|/[Ll]ib/(?:python|unittest)|^<|/pkg/mod/|/src/(?:runtime|testing|reflect)/",
    )
});
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) (?-u:\b) [0-9a-fA-F]{8} (?:-[0-9a-fA-F]{4}){3} -[0-9a-fA-F]{12} (?-u:\b)
          | (?: /tmp | /var/folders | \\Temp ) [/\\] [^\ '"]+
          | (?-u:\b) [0-9a-f]{8,} (?-u:\b) | [A-Za-z0-9]*[0-9][A-Za-z0-9]*"#,
    )
});
/// Signs, decimals, dates and addresses.
static JOINED: LazyLock<Regex> = LazyLock::new(|| pattern(r"-?#(?:[-.:,]#)*"));
static FROM_CODE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)assert|expect\(|\bexpected\b|Comparison|Null(?:Pointer|Reference)|(?:Type|Reference|Syntax|Name|Attribute|Key|Import)Error",
    )
});

/// Without colour codes, and with each word that is a number or a hash as `0`. Most errors differ by no more.
pub(crate) fn levelled(text: &str) -> String {
    let text = if text.contains('\x1b') { COLOUR.replace_all(text, "") } else { text.into() };
    let mut levelled = Vec::with_capacity(text.len());
    for word in text.as_bytes().chunk_by(|one, next| one.is_ascii_alphanumeric() == next.is_ascii_alphanumeric()) {
        let is_number = word.iter().all(u8::is_ascii_digit);
        let is_hash = word.len() > 12 && word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        // The parts of a UUID keep their length, by which it is known.
        match word.len() {
            length @ (4 | 8 | 12) if is_number => levelled.extend_from_slice(&[b'0'; 12][..length]),
            _ if is_number || is_hash => levelled.push(b'0'),
            _ => levelled.extend_from_slice(word),
        }
    }
    String::from_utf8(levelled).expect("only ASCII was replaced")
}

pub(crate) fn masked(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    JOINED.replace_all(&VARIABLE.replace_all(&text, "#"), "#").chars().take(MESSAGE_CHARS).collect()
}

fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.lines().map(|line| line[..line.floor_char_boundary(LINE_BYTES)].trim()).filter(|line| !line.is_empty())
}

fn frame(line: &str) -> Option<Captures<'_>> {
    let may_be_one =
        line.starts_with("at ") || line.starts_with("File \"") || line.contains(".py:") || line.contains(".go:");
    may_be_one.then(|| FRAMES.iter().find_map(|frame| frame.captures(line)))?
}

/// The innermost frame that is not a library's.
fn place(error: &str, stack: &str) -> String {
    let mut place = String::new();
    for frame in lines(stack).chain(lines(error)).filter_map(frame) {
        let [function, file] = ["function", "file"].map(|part| frame.name(part).map_or("", |part| part.as_str()));
        let file = file.replace('\\', "/");
        if !LIBRARY_FUNCTION.is_match(function) && !LIBRARY_FILE.is_match(&file) {
            place = format!("{} {function}", file.rsplit('/').next().unwrap_or_default());
            // Python prints the innermost last.
            if !file.ends_with(".py") {
                break;
            }
        }
    }
    place.replace(|letter: char| letter.is_ascii_digit(), "").trim().to_owned()
}

/// The type, the message and the frame, of texts that are [`levelled`].
pub(crate) fn parts(error: &str, stack: &str) -> [String; 3] {
    let text = if error.trim().is_empty() { stack } else { error };
    let message: Vec<&str> = if text.trim_start().starts_with("Traceback") {
        lines(text).rfind(|line| TYPE.is_match(line)).into_iter().collect()
    } else {
        lines(text).take_while(|line| frame(line).is_none()).take(MESSAGE_LINES).collect()
    };
    let typed = message.first().and_then(|line| TYPE.captures(line));
    let (error_type, length) = typed.map_or((String::new(), 0), |typed| (typed[1].to_owned(), typed[0].len()));
    [error_type, masked(&message.join(" ")[length..]), place(error, stack)]
}

/// An assertion or a programming error, which no outage explains.
pub(crate) fn is_from_code(symptom: &str) -> bool {
    FROM_CODE.is_match(symptom)
}

pub(crate) fn id(parts: [&str; 3]) -> String {
    format!("v{VERSION}-{:016x}", xxh3_64(parts.join("\n").as_bytes()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn of(error: &str, stack: &str) -> [String; 3] {
        parts(&levelled(error), &levelled(stack))
    }

    #[test]
    fn the_place_is_the_innermost_frame_of_the_application_in_each_language() {
        for (stack, place) in [
            ("\tat org.junit.Assert.fail(Assert.java:8)\n\tat app//shop.Cart.add(Cart.java:3)", "shop.Cart.add"),
            (
                " File \"/a/t.py\", line 1, in t\n File \"/a/cart.py\", line 2, in add\n File \"/site-packages/x.py\", line 3, in y",
                "cart.py add",
            ),
            ("  at f (/a/node_modules/x.js:1:2)\n  at async Cart.add (/a/cart.ts:3:4)", "cart.ts Cart.add"),
            (
                "  at Xunit.Assert.True(Boolean c)\r\n  at Shop.Cart.Add(Int32 n) in C:\\a\\Cart.cs:line 3",
                "Shop.Cart.Add",
            ),
            ("panic({0x1})\n\t/go/src/runtime/panic.go:9 +0x1\nshop.Add()\n\t/a/cart.go:3 +0x1d", "cart.go"),
        ] {
            assert_eq!(of("\x1b[31mIOError\x1b[0m: lost 12 of a3f9", stack), ["IOError", "lost # of #", place]);
        }
        let traceback = "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    g()\nKeyError: 7";
        assert_eq!(of(traceback, ""), ["KeyError", "#", "a.py f"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn numbers_and_ids_do_not_tell_failures_apart(
            words in "\\PC{0,40}", numbers in any::<[i64; 2]>(), ids in prop::array::uniform2("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
        ) {
            let [one, other] = [0, 1].map(|which| of(&format!("{words} order {} took {}ms", ids[which], numbers[which]), ""));
            prop_assert_eq!(one, other);
        }
    }
}
