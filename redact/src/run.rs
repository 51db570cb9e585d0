//! The fields of a run.

use testlake_proto::Run;

use crate::masker::{MAX_PASSES, Masker};
use crate::overflow;
use crate::span::PLACEHOLDER_START;

/// By rule alone: a value learned later must not split the run.
pub(crate) fn mask_identity(masker: &mut Masker<'_>, run: &mut Run) {
    for text in [&mut run.id, &mut run.project, &mut run.package, &mut run.source] {
        let sent = text.clone();
        masker.text(text);
        // Two ids that differ only in what was masked are still two runs.
        if *text != sent && !sent.contains(PLACEHOLDER_START) {
            text.push_str(&testlake_proto::content_digest(sent.as_bytes())[..6]);
        }
    }
}

pub(crate) fn mask_details(masker: &mut Masker<'_>, run: &mut Run) {
    // No `..`: a new field does not compile until it is given a rule here.
    let Run {
        commit,
        branch,
        environment,
        errors,
        build_url,
        report,
        // `mask_identity` sees to these.
        id: _,
        project: _,
        package: _,
        source: _,
        // No text.
        started_at: _,
        finished_at: _,
        shard: _,
        shards: _,
        batch: _,
        batches: _,
        cut_off: _,
        live: _,
    } = run;
    for _ in 0..MAX_PASSES {
        let known = masker.learned.len();
        masker.masks_learned_words = false;
        for text in [&mut *commit, branch, build_url, report] {
            masker.text(text);
        }
        masker.masks_learned_words = true;
        masker.map(environment);
        for error in errors.iter_mut() {
            masker.text(error);
        }
        if masker.learned.len() == known {
            break;
        }
    }
    for error in errors {
        if let Some(short) = overflow::shortened(error, "") {
            *error = short;
        }
    }
}
