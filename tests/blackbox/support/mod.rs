//! A scratch folder with a lake in it, and the commands that run there.

mod mock;
mod samples;
mod server;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) use mock::mock_server;
pub(crate) use samples::*;
pub(crate) use server::Server;

pub(crate) struct Desk {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

pub(crate) struct Said {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Desk {
    pub(crate) fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), variables: Vec::new() }
    }

    /// A desk whose lake holds this one file.
    pub(crate) fn holding(name: &str, content: impl AsRef<[u8]>) -> Self {
        let desk = Self::new();
        desk.write(name, content).ok(&["ingest", name]);
        desk
    }

    pub(crate) fn with(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// With none of the caller's variables: CI's own would name the runs.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_testlake"));
        command.args(arguments).current_dir(self.folder.path()).env_clear().envs(self.variables.clone());
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("TZ", "Asia/Tokyo");
        // These tests need no program but ours. `tests/full` has Tesseract.
        command.env("TESTLAKE_TESSERACT", "off").env("XDG_CACHE_HOME", self.path(".cache"));
        command
    }

    pub(crate) fn feed(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Said {
        let mut child = self
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        let done = child.wait_with_output().unwrap();
        Said {
            code: done.status.code().unwrap(),
            out: String::from_utf8(done.stdout).unwrap(),
            err: String::from_utf8(done.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn ok(&self, arguments: &[&str]) -> String {
        let said = self.feed(arguments, "");
        assert_eq!(said.code, 0, "{arguments:?}: {}", said.err);
        said.out
    }

    /// The error of a command that must exit with `code`.
    #[track_caller]
    pub(crate) fn fails(&self, code: i32, arguments: &[&str]) -> String {
        let said = self.feed(arguments, "");
        assert_eq!(said.code, code, "{arguments:?}: {}{}", said.out, said.err);
        said.err
    }

    /// Each row of a query, with `|` between its cells.
    #[track_caller]
    pub(crate) fn rows(&self, query: &str) -> Vec<String> {
        self.list(&["sql", query], "")
    }

    /// These columns, or all, of each item of a list.
    #[track_caller]
    pub(crate) fn list(&self, arguments: &[&str], columns: &str) -> Vec<String> {
        cells(&serde_json::from_str(&self.ok(&[arguments, &["--format", "json"]].concat())).unwrap(), columns)
    }

    /// Runs, attempts, steps and captures.
    pub(crate) fn counts(&self) -> String {
        let counts =
            ["runs", "attempts", "steps", "captures"].map(|view| format!("(SELECT count(*) FROM {view}) AS {view}"));
        self.rows(&format!("SELECT {}", counts.join(", "))).remove(0)
    }

    /// All that the lake holds, decoded.
    pub(crate) fn everything(&self) -> String {
        self.ok(&["export", "--format", "native"]) + &self.rows("SELECT * FROM rejects").concat()
    }
}

pub(crate) fn cells(page: &Value, columns: &str) -> Vec<String> {
    let all = page["columns"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
    let columns: Vec<&str> = if columns.is_empty() { all.collect() } else { columns.split(' ').collect() };
    let row = |item: &Value| {
        columns.iter().map(|name| testlake_query::cell_text(item.get(name).unwrap())).collect::<Vec<_>>().join("|")
    };
    page["items"].as_array().unwrap().iter().map(row).collect()
}

#[track_caller]
pub(crate) fn says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
}

#[track_caller]
pub(crate) fn eventually(expected: &str, mut look: impl FnMut() -> String) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while look() != expected && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(look(), expected);
}
