//! Reading the planned stories and conditions from CSV, YAML or JSON, as people save them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A condition, or a story that lists none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Planned {
    /// `None` joins the story across packages.
    pub package: Option<String>,
    pub story: String,
    pub condition: Option<String>,
    pub story_title: Option<String>,
    pub title: Option<String>,
    pub reviewed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Story,
    Condition,
    Package,
    StoryTitle,
    Title,
    Reviewed,
}

/// Without spaces and signs. An earlier name wins where a file has two.
const NAMES: [(Field, &str); 6] = [
    (Field::Story, "storyid storyref storykey userstoryid story userstory requirementid requirement"),
    (Field::Condition, "conditionid conditionref testconditionid testcaseid condition testcondition testcase"),
    (Field::Package, "package"),
    (Field::StoryTitle, "storytitle storyname"),
    (Field::Title, "title conditiontitle description summary name"),
    (Field::Reviewed, "reviewed isreviewed reviewstate reviewstatus review confirmed approved status state"),
];
const YES: &str = "yes y true 1 x ✓ ✔ reviewed confirmed approved accepted done";
const NO: &str = "no n false 0 na unreviewed notreviewed unconfirmed pending pendingreview inreview needsreview draft todo open rejected";
const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for.
const MAX_TITLE_ROWS: usize = 50;

type Record = Vec<(String, String)>;

fn plain(word: &str) -> String {
    word.to_lowercase()
        .replace(|letter: char| letter.is_whitespace() || (letter.is_ascii() && !letter.is_ascii_alphanumeric()), "")
}

fn position<'a>(names: impl Iterator<Item = &'a str> + Clone, field: Field) -> Option<usize> {
    let known = NAMES.iter().filter(|(other, _)| *other == field).flat_map(|(_, known)| known.split(' '));
    known.into_iter().find_map(|known| names.clone().position(|name| name == known))
}

/// `parent` gives what the record leaves out.
fn planned(record: &Record, parent: &Planned) -> Result<Planned, String> {
    let get = |field| {
        let value = record[position(record.iter().map(|(name, _)| name.as_str()), field)?].1.trim();
        (!value.is_empty()).then(|| value.to_owned())
    };
    let reviewed = match get(Field::Reviewed).as_deref().map(plain) {
        None => parent.reviewed,
        Some(word) if YES.split(' ').any(|yes| yes == word) => true,
        Some(word) if word.is_empty() || NO.split(' ').any(|no| no == word) => false,
        Some(word) => return Err(format!("the review state {word:.30} is unknown; use yes or no")),
    };
    let (condition, title) = (get(Field::Condition), get(Field::Title));
    Ok(Planned {
        package: get(Field::Package).or_else(|| parent.package.clone()),
        story: get(Field::Story)
            .or_else(|| Some(parent.story.clone()))
            .filter(|story| !story.is_empty())
            .ok_or("it names no story")?,
        story_title: get(Field::StoryTitle)
            .or_else(|| title.clone().filter(|_| condition.is_none()))
            .or_else(|| parent.story_title.clone()),
        title: title.filter(|_| condition.is_some()),
        condition,
        reviewed,
    })
}

pub fn read_plan(content: &[u8]) -> Result<Vec<Planned>, String> {
    if content.starts_with(b"PK\x03\x04") {
        return Err("it is a workbook or an archive; save the plan as CSV".into());
    }
    let text = encoding_rs::UTF_8.decode(content).0;
    let document = serde_json::from_str(&text).or_else(|_| serde_yaml_ng::from_str::<Value>(&text));
    let rows = match (&document, from_table(&text)) {
        (Ok(document @ (Value::Array(_) | Value::Object(_))), table) => {
            from_document(document).or_else(|cause| table.unwrap_or(Err(cause)))?
        }
        (_, Some(rows)) => rows?,
        (Err(cause), None) if text.trim_start().starts_with(['{', '[', '-', '/', '`']) || text.contains("stories:") => {
            return Err(format!("it is no valid JSON or YAML: {cause}"));
        }
        _ if text.trim().is_empty() => return Err("it is empty".into()),
        _ => return Err("no header names a story column; use story, condition, package, title and reviewed".into()),
    };
    if rows.iter().any(|row| {
        [Some(&row.story), row.condition.as_ref()]
            .into_iter()
            .flatten()
            .any(|id| id.contains(char::REPLACEMENT_CHARACTER))
    }) {
        return Err("an id is not in UTF-8; save the plan as CSV UTF-8".into());
    }
    merged(rows)
}

fn merged(rows: Vec<Planned>) -> Result<Vec<Planned>, String> {
    let mut plan = BTreeMap::<_, Planned>::new();
    for row in rows {
        let key = (row.package.clone(), row.story.to_lowercase(), row.condition.as_deref().map(str::to_lowercase));
        let known = plan.entry(key).or_insert_with(|| row.clone());
        if known.reviewed != row.reviewed {
            return Err(format!(
                "{} {} is listed both as reviewed and as not",
                row.story,
                row.condition.unwrap_or_default()
            ));
        }
    }
    if plan.is_empty() { Err("it lists no story".into()) } else { Ok(plan.into_values().collect()) }
}

/// `None` when no separator gives a header.
fn from_table(text: &str) -> Option<Result<Vec<Planned>, String>> {
    let records = |separator: u8| {
        csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .from_reader(text.as_bytes())
            .into_records()
    };
    let headers = SEPARATORS.into_iter().flat_map(|separator| {
        records(separator).take(MAX_TITLE_ROWS).enumerate().filter_map(move |(row, record)| {
            let names: Vec<String> = record.ok()?.iter().map(plain).collect();
            let has = |field| position(names.iter().map(String::as_str), field).is_some();
            let known = has(Field::Story).then(|| NAMES.iter().filter(|(field, _)| has(*field)).count())?;
            Some((std::cmp::Reverse(known), row, separator, names))
        })
    });
    let (_, header_row, separator, names) = headers.min_by_key(|(known, row, ..)| (*known, *row))?;
    let story_column = position(names.iter().map(String::as_str), Field::Story)?;
    let mut rows: Vec<Planned> = Vec::new();
    for record in records(separator).skip(header_row + 1).flatten() {
        let cells: Record = names.iter().cloned().zip(record.iter().map(String::from)).collect();
        if cells.iter().all(|(_, cell)| cell.trim().is_empty()) || cells.iter().all(|(name, cell)| *name == plain(cell))
        {
            continue;
        }
        // A merged cell is saved in its first row alone.
        let above = rows.last().filter(|_| record.get(story_column).is_none_or(|story| story.trim().is_empty()));
        match planned(&cells, &Planned { reviewed: false, ..above.cloned().unwrap_or_default() }) {
            Ok(row) if above.is_some() && row.condition.is_none() => {}
            Ok(row) if is_footer(&row.story) => {}
            Ok(row) => rows.push(row),
            Err(cause) => {
                return Some(Err(format!("line {}: {cause}", record.position().map_or(0, csv::Position::line))));
            }
        }
    }
    Some(Ok(rows))
}

/// A sum or a rule under the table.
fn is_footer(story: &str) -> bool {
    let (first_word, rest) = story.split_at(story.find(|letter: char| !letter.is_alphabetic()).unwrap_or(story.len()));
    !story.contains(char::is_alphanumeric)
        || (["total", "totals"].contains(&plain(first_word).as_str()) && !rest.starts_with(['-', '_']))
}

fn member<'a>(object: &'a Value, names: &[&str]) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(name, _)| names.contains(&plain(name).as_str())).map(|(_, value)| value)
}

/// The entries of a list, or of a map by id, each with its own fields. `id` is the name of the field that `own` is.
fn entries<'a>(collection: &'a Value, own: &str) -> Result<Vec<(Record, &'a Value)>, String> {
    let scalar = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    let entry = |(key, value): (Option<&String>, &'a Value)| {
        let fields = value.as_object().into_iter().flatten().map(|(name, value)| (plain(name), value));
        let mut fields: Vec<_> = fields
            .map(|(name, value)| {
                (if ["id", "key", "ref"].contains(&name.as_str()) { own.to_owned() } else { name }, value)
            })
            .collect();
        fields.push((
            if key.is_none() {
                own
            } else if value.is_boolean() {
                "reviewed"
            } else {
                "title"
            }
            .to_owned(),
            value,
        ));
        if let Some((name, value)) =
            fields.iter().find(|(name, value)| value.is_f64() && (name.contains("story") || name.contains("condition")))
        {
            return Err(format!("put the {name} {value} in quotes, or it can lose a digit"));
        }
        let record = key.map(|key| (own.to_owned(), key.clone())).into_iter();
        Ok((record.chain(fields.into_iter().filter_map(|(name, value)| Some((name, scalar(value)?)))).collect(), value))
    };
    match collection {
        Value::Array(values) => {
            values.iter().filter(|value| !value.is_null()).map(|value| entry((None, value))).collect()
        }
        Value::Object(values) => values.iter().map(|(key, value)| entry((Some(key), value))).collect(),
        Value::Null => Ok(Vec::new()),
        single => Ok(vec![entry((None, single))?]),
    }
}

fn from_document(document: &Value) -> Result<Vec<Planned>, String> {
    let listed = member(document, &["stories", "plan", "items", "conditions"]);
    let is_by_id =
        document.as_object().is_none_or(|stories| stories.values().all(|story| story.is_array() || story.is_object()));
    let stories = listed.or(is_by_id.then_some(document)).ok_or("it has no list of `stories`")?;
    let whole = Planned {
        package: member(document, &["package"]).and_then(Value::as_str).map(String::from),
        ..Planned::default()
    };
    let mut rows = Vec::new();
    for ((mut record, value), number) in entries(stories, "story")?.into_iter().zip(1..) {
        let at = |cause| format!("story {number}: {cause}");
        // In a flat list, an entry that names its story is a condition, and its `id` is that condition's.
        if member(value, &["id"]).is_some()
            && member(value, &["story", "storyid", "storyref"]).is_some()
            && member(value, &["conditions"]).is_none()
        {
            record = entries(&Value::from(vec![value.clone()]), "testcase")?.remove(0).0;
        }
        let story = planned(&record, &whole).map_err(at)?;
        let conditions =
            member(value, &["conditions", "testconditions"]).or(Some(value).filter(|value| value.is_array()));
        let conditions =
            conditions.map_or(Ok(Vec::new()), |conditions| entries(conditions, "condition")).map_err(at)?;
        let packages = member(value, &["packages"]).and_then(Value::as_array).filter(|packages| packages.len() == 1);
        let story = Planned {
            package: packages.and_then(|packages| packages[0].as_str()).map(String::from).or(story.package),
            ..story
        };
        rows.extend(conditions.is_empty().then(|| story.clone()));
        for (record, _) in conditions {
            rows.push(planned(&record, &story).map_err(at)?);
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_separator_and_title_give_the_plan_that_json_gives(
            rows in prop::collection::btree_map(("s[0-9]{1,3}", "c-[0-9]{1,3}"), ("[a-z][a-z,;|\": é]{0,12}[a-z]", any::<bool>()), 1..8),
            separator in prop::sample::select(&SEPARATORS[..]),
            title in "[A-Za-z:, ]{0,20}",
        ) {
            let mut table = csv::WriterBuilder::new().delimiter(separator).flexible(true).from_writer(Vec::new());
            table.write_record([title.as_str(), ""]).unwrap();
            table.write_record(["STORY ID", "Condition", "Title", "Reviewed?"]).unwrap();
            let mut json = Vec::new();
            for ((story, condition), (title, reviewed)) in rows {
                table.write_record([story.as_str(), &condition, &title, if reviewed { "Yes" } else { "" }]).unwrap();
                json.push(serde_json::json!({"story": story, "condition": condition, "title": title, "reviewed": reviewed}));
            }
            prop_assert_eq!(read_plan(&table.into_inner().unwrap()).unwrap(), read_plan(Value::from(json).to_string().as_bytes()).unwrap());
        }

        #[test]
        fn no_text_panics_it(text in "[-a-c:,;\"\n {}\\[\\]&*é]{0,20}(story|stories:)?[-a-c:,;\"\n {}\\[\\]&*]{0,40}") {
            read_plan(text.as_bytes()).ok();
        }
    }
}
