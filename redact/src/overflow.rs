//! Moves very long texts out of rows and into captures. It runs after masking, so no secret is cut in half.

use testlake_proto::{Attempt, Capture, Step};

/// The four texts of a result, or of a step, fit one Kafka message.
const MAX_TEXT_BYTES: usize = 128 << 10;

pub(crate) fn move_long_texts(attempt: &mut Attempt) {
    let mut keep_whole = |name: &str, step: Option<u32>, text: &mut String| {
        if let Some(short) = shortened(text, format_args!("; the whole is the capture {name}.txt")) {
            attempt.captures.push(Capture {
                step,
                kind: "console".into(),
                name: format!("{name}.txt"),
                media_type: "text/plain".into(),
                text: std::mem::replace(text, short),
                ..Capture::default()
            });
        }
    };
    if let Some(result) = &mut attempt.result {
        keep_whole("error", None, &mut result.error);
        keep_whole("stack", None, &mut result.stack);
        keep_whole("stdout", None, &mut result.stdout);
        keep_whole("stderr", None, &mut result.stderr);
    }
    let is_long =
        |step: &&mut Step| step.label.len() + step.value.len() + step.url.len() + step.error.len() > MAX_TEXT_BYTES;
    for step in attempt.steps.iter_mut().filter(is_long) {
        keep_whole("label", step.index, &mut step.label);
        keep_whole("value", step.index, &mut step.value);
        keep_whole("url", step.index, &mut step.url);
        keep_whole("error", step.index, &mut step.error);
    }
}

/// The start and the end of a text that is too long, around a mark.
pub(crate) fn shortened(text: &str, note: impl std::fmt::Display) -> Option<String> {
    const KEPT_BYTES: usize = MAX_TEXT_BYTES / 2 - 256;
    (text.len() > MAX_TEXT_BYTES).then(|| {
        let (head, tail) = (text.floor_char_boundary(KEPT_BYTES), text.ceil_char_boundary(text.len() - KEPT_BYTES));
        // At line ends where there are any, so that no placeholder is cut.
        let head = text[..head].rfind('\n').filter(|end| head - end < 4096).unwrap_or(head);
        let tail = text[tail..].find('\n').filter(|start| *start < 4096).map_or(tail, |start| tail + start + 1);
        format!("{}\n[cut: {} bytes left out{note}]\n{}", &text[..head], tail - head, &text[tail..])
    })
}
