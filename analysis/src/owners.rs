//! Who owns a test: a tag such as `@owner:payments`, or else a CODEOWNERS file.

use foldhash::HashMap;
use globset::{Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use crate::{Ledger, Subject};

const TAG_NAMES: [&str; 2] = ["owner", "team"];

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct OwnerRule {
    /// `None` is every package.
    pub package: Option<String>,
    /// From the repository's root to where the tests' paths start.
    pub folder: String,
    pub pattern: String,
    pub owners: Vec<String>,
}

/// GitHub's form, and GitLab's sections.
pub fn read_codeowners(content: &[u8], package: Option<&str>, folder: &str) -> Result<Vec<OwnerRule>, String> {
    let (mut rules, mut of_section) = (Vec::new(), Vec::new());
    // No e-mail address is stored.
    let names = |text: &str| -> Vec<String> {
        let words = text.split_whitespace().take_while(|word| !word.starts_with('#'));
        words
            .map(|word| {
                word.split_once('@').filter(|(name, _)| !name.is_empty()).map_or(word, |(name, _)| name).to_owned()
            })
            .collect()
    };
    for (line, number) in
        encoding_rs::UTF_8.decode(content).0.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim).zip(1..)
    {
        if line.trim_start_matches('^').starts_with('[') {
            of_section = names(line.rsplit(']').next().unwrap_or_default());
        } else if !line.is_empty() && !line.starts_with('#') {
            let is_end = |(at, letter): &(usize, char)| letter.is_whitespace() && !line[..*at].ends_with('\\');
            let (pattern, rest) = line.split_at(line.char_indices().find(is_end).map_or(line.len(), |(at, _)| at));
            if rest.split_whitespace().take_while(|word| !word.starts_with('#')).any(|word| !word.contains('@')) {
                return Err(format!("line {number}: an owner is @name, @organisation/team or an e-mail address"));
            }
            globs(pattern).map_err(|cause| format!("line {number}: {}", cause.kind()))?;
            let owners = Some(names(rest)).filter(|owners| !owners.is_empty()).unwrap_or_else(|| of_section.clone());
            rules.push(OwnerRule {
                package: package.map(String::from),
                folder: folder.trim_matches('/').into(),
                pattern: pattern.into(),
                owners,
            });
        }
    }
    if rules.is_empty() {
        Err("it has no rule; a line with only `*` gives every test no owner".into())
    } else {
        Ok(rules)
    }
}

/// For the path itself, and for what lies under it.
fn globs(pattern: &str) -> Result<[Glob; 2], globset::Error> {
    let (path, is_anchored) = (pattern.trim_matches('/'), pattern.trim_end_matches('/').contains('/'));
    let path = if is_anchored { path.to_owned() } else { format!("**/{}", if path.is_empty() { "*" } else { path }) };
    let glob = |glob: &str| GlobBuilder::new(glob).literal_separator(true).backslash_escape(true).build();
    Ok([glob(&path)?, glob(&if pattern.ends_with("/*") { path.clone() } else { format!("{path}/**") })?])
}

fn from_tags(tags: &str) -> Vec<String> {
    let named = tags.lines().filter_map(|tag| tag.trim_start_matches('@').split_once([':', '=']));
    named
        .filter(|(name, _)| TAG_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)))
        .map(|(_, owner)| owner.trim().to_owned())
        .collect()
}

fn from_rules(rules: &[OwnerRule], patterns: &GlobSet, package: &str, path: &str) -> Vec<String> {
    let path = path.replace('\\', "/");
    // Where the repository starts in an absolute path is unknown.
    let is_absolute = path.starts_with('/') || path.get(1..3) == Some(":/");
    let tails = path.match_indices('/').filter(|_| is_absolute).map(|(at, _)| &path[at + 1..]);
    let paths: Vec<&str> = tails.chain([path.trim_start_matches("./")]).collect();
    let mut folders: Vec<&str> = rules.iter().map(|rule| rule.folder.as_str()).collect();
    folders.dedup();
    let matching = folders.iter().flat_map(|folder| {
        let numbers =
            paths.iter().flat_map(move |path| patterns.matches(format!("{folder}/{path}").trim_start_matches('/')));
        numbers.map(|glob| glob / 2).filter(move |rule| rules[*rule].folder == *folder)
    });
    let last = matching.filter(|rule| rules[*rule].package.as_deref().is_none_or(|own| own == package)).max();
    last.map(|rule| rules[rule].owners.clone()).unwrap_or_default()
}

impl Ledger {
    pub(crate) fn owners(&self, case: u32) -> &[String] {
        let all = self.owners.get_or_init(|| {
            let (catalogue, mut compiled) = (&self.catalogue, HashMap::default());
            let mut owners = |subject: &Subject| {
                let (tagged, rules) =
                    (from_tags(&catalogue[subject.tags]), self.annotations(subject.project).map(|said| &said.owners));
                let Some(rules) = rules.filter(|rules| tagged.is_empty() && !rules.is_empty()) else { return tagged };
                let patterns = compiled.entry(subject.project).or_insert_with(|| {
                    let globs: Result<Vec<_>, _> = rules.iter().map(|rule| globs(&rule.pattern)).collect();
                    globs.and_then(|globs| GlobSet::new(globs.concat())).unwrap_or_default()
                });
                from_rules(
                    rules,
                    patterns,
                    &catalogue[subject.package],
                    catalogue.given(subject.file).unwrap_or(&catalogue[subject.suite]),
                )
            };
            self.cases.iter().map(|case| owners(&catalogue[case.subject])).collect()
        });
        &all[case as usize]
    }
}
