//! Whether a name announces a secret, and whether a value looks like one. Names are judged by whole words.

use std::cell::RefCell;

use foldhash::HashMap;

use crate::span::Kind;
use crate::triggers::has_keyword;

/// The same few names come again and again.
const MAX_JUDGED_NAMES: usize = 4096;

/// The lowercase words of `adminPassword`, `X-API-Key` or `user[pass_word2]`, without digits.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    let mut letters = name.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter.is_alphabetic() {
            let ends_acronym = letters.peek().is_some_and(|next| next.is_lowercase());
            let starts_word =
                !previous.is_alphabetic() || (letter.is_uppercase() && (previous.is_lowercase() || ends_acronym));
            match words.last_mut() {
                Some(word) if !starts_word => word.extend(letter.to_lowercase()),
                _ => words.push(letter.to_lowercase().collect()),
            }
        }
        previous = letter;
    }
    words
}

pub(crate) fn is_one_of(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

const KEY_QUALIFIERS: &str = "api access secret private signing encryption license licence master subscription auth \
    client account app application session ssh deploy shared service admin functions webhook consumer hmac";
const CODE_QUALIFIERS: &str = "security verification auth authorization otp mfa fa recovery backup access time pin sms";
/// Words that can follow the sensitive one without changing what is meant.
const TRAILERS: &str = "value values val confirm confirmation hash raw plain text input field new old again b base \
    string str header prod production staging dev test ci qa v encoded encrypted";
/// A name that ends in one of these describes a secret and does not hold it.
const DESCRIPTIONS: &str = "length len policy ttl type url uri file path dir name count id ids arn label hint error \
    errors message required enabled strength expiry expires at min max reset rules pattern regex endpoint version ref \
    stdin button link page form view mode status changed visible toggle spec ts js py java rb go cs feature test tests";
const QUESTIONS: &str = "has is use uses show need needs require requires allow allows max min num no with should can";

fn kind_of_word(word: &str, before: &str) -> Option<Kind> {
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| word.ends_with(ending));
    match word {
        "pass" | "pw" | "pwd" | "passphrase" | "passcode" | "passwort" | "kennwort" | "contraseña" | "senha" => {
            Some(Kind::Password)
        }
        "passe" if before == "de" => Some(Kind::Password),
        _ if ends_in(&["password", "passwd", "passwords", "storepass", "keypass"]) => Some(Kind::Password),
        "token" if is_one_of(before, "page next continuation cancellation unexpected sync") => None,
        "auth" | "authorization" | "jwt" | "bearer" | "csrf" | "xsrf" | "credential" | "credentials" | "creds"
        | "secrets" => Some(Kind::Token),
        _ if ends_in(&["token", "secret", "apikey", "accesskey", "secretkey", "privatekey"]) => Some(Kind::Token),
        "key" if is_one_of(before, KEY_QUALIFIERS) => Some(Kind::Token),
        "signature" if is_one_of(before, "amz goog hub x stripe oauth webhook") => Some(Kind::Token),
        "response" | "assertion" if is_one_of(before, "saml") => Some(Kind::Token),
        "cookie" | "cookies" | "sid" => Some(Kind::Cookie),
        "id" if before == "session" => Some(Kind::Cookie),
        _ if ends_in(&["sessionid", "sessid"]) => Some(Kind::Cookie),
        "otp" | "totp" | "pin" | "cvv" | "cvc" | "csc" | "ssn" => Some(Kind::Secret),
        "code" if is_one_of(before, CODE_QUALIFIERS) => Some(Kind::Secret),
        "number" if is_one_of(before, "card cc security") => Some(Kind::Secret),
        _ => None,
    }
}

fn kind_at(words: &[String], position: usize) -> Option<Kind> {
    kind_of_word(&words[position], position.checked_sub(1).map_or("", |before| &words[before]))
}

/// The kind of secret that a key, header, variable or parameter of this name holds.
pub(crate) fn secret_name(name: &str) -> Option<Kind> {
    thread_local!(static JUDGED: RefCell<HashMap<String, Option<Kind>>> = RefCell::default());
    if name.len() > 128 || !has_keyword(name) {
        return None;
    }
    JUDGED.with_borrow_mut(|judged| {
        if judged.len() == MAX_JUDGED_NAMES {
            judged.clear();
        }
        judged.get(name).copied().unwrap_or_else(|| *judged.entry(name.into()).or_insert(judge(name)))
    })
}

fn judge(name: &str) -> Option<Kind> {
    let words = words(name);
    if is_one_of(words.first()?, QUESTIONS) || words.iter().any(|word| word == "allow") {
        return None;
    }
    let last = words.iter().rposition(|word| !is_one_of(word, TRAILERS))?;
    kind_at(&words, last).or_else(|| {
        // `SECRET_KEY_BASE`, `PASSWORD_ADMIN`: the strongest words count anywhere in a short name.
        let strong = words.iter().find(|word| is_one_of(word, "password passwd secret apikey"))?;
        (words.len() <= 4 && !is_one_of(&words[last], DESCRIPTIONS)).then(|| kind_of_word(strong, ""))?
    })
}

/// Whether a value under this name, such as a table's heading, must be hidden.
pub fn is_secret_name(name: &str) -> bool {
    secret_name(name).is_some()
}

/// The kind of secret that a form field takes, from any word of its locator or label.
pub(crate) fn secret_field(description: &str) -> Option<Kind> {
    let description = &description[..description.floor_char_boundary(1024)];
    let words = has_keyword(description).then(|| words(description))?;
    let is_about_the_page = |word: &str| is_one_of(word, "auth cookie cookies");
    (0..words.len()).filter(|&at| !is_about_the_page(&words[at])).filter_map(|at| kind_at(&words, at)).min()
}

/// Headers that are removed from a request's or response's own list.
pub(crate) fn is_auth_header(name: &str) -> bool {
    has_keyword(name)
        && (secret_name(name).is_some()
            || words(name).last().is_some_and(|word| is_one_of(word, "session authentication")))
}

const NO_SECRET: &str = "true false null none nil undefined yes no on off n/a empty missing required invalid expired \
    passed failed skipped ok pass fail error pending string str int number boolean bool any object redacted masked \
    hidden filtered enabled disabled include omit same-origin read write bearer basic";

/// Values that stand where a secret could, and are none: flags, references, and masks that others applied.
pub(crate) fn is_no_secret(value: &str) -> bool {
    let is_reference = |start: &str, end: &str| value.starts_with(start) && value.ends_with(end);
    let is_variable = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_uppercase() || b == b'_');
    value.chars().all(|letter| "*•●. ".contains(letter))
        || is_one_of(value.trim_matches(['*', '[', ']', '<', '>', '(', ')', '.']), NO_SECRET)
        || is_reference("${", "}")
        || is_reference("{{", "}}")
        || value.strip_prefix('#').is_some_and(|selector| is_wordy(selector) && secret_field(selector).is_some())
        || value.strip_prefix('$').is_some_and(is_variable)
        || ["process.env", "os.environ", "os.getenv"].iter().any(|source| value.starts_with(source))
}

/// Lowercase or capitalised words: what a sentence is made of.
pub(crate) fn is_wordy(value: &str) -> bool {
    value.split([' ', '-', '_', '.', '/', ':', ',', '\'']).all(|word| {
        word.chars().all(char::is_alphabetic)
            && (word.chars().skip(1).all(|letter| !letter.is_uppercase()) || word.len() <= 3)
    })
}

/// For places where the wording alone is weak evidence.
pub(crate) fn looks_secret(value: &str) -> bool {
    let has = |test: fn(&u8) -> bool| value.as_bytes().iter().any(test);
    let is_random_case = value.bytes().filter(u8::is_ascii_uppercase).count() * 4 > value.len();
    let is_mixed = has(u8::is_ascii_digit) || has(|byte| b"!@#$%^&*+~".contains(byte));
    value.len() >= 6
        && !value.contains([' ', '(', ')', '{', '}'])
        && !value.contains("://")
        && has(u8::is_ascii_alphabetic)
        && (is_mixed || (is_random_case && has(u8::is_ascii_lowercase)))
}
