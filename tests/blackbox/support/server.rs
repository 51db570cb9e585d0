//! A `testlake` that keeps running.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};

use super::{Desk, cells};

pub(crate) struct Server {
    child: Child,
    out: BufReader<ChildStdout>,
    pub(crate) url: String,
    /// What it printed before its address.
    pub(crate) greeting: String,
}

impl Desk {
    pub(crate) fn spawn(&self, arguments: &[&str]) -> Server {
        let mut child =
            self.command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Server { out: BufReader::new(child.stdout.take().unwrap()), child, url: String::new(), greeting: String::new() }
    }

    /// `serve` or `demo`, on a free loopback port.
    pub(crate) fn listen(&self, arguments: &[&str]) -> Server {
        let mut server = self.spawn(&[arguments, &["--listen", "127.0.0.1:0"]].concat());
        while !server.greeting.contains("listening on ") {
            assert_ne!(server.out.read_line(&mut server.greeting).unwrap(), 0, "it ended: {}", server.greeting);
        }
        server.url = server.greeting.rsplit("listening on ").next().unwrap().trim().into();
        server
    }
}

impl Server {
    pub(crate) fn get(&self, route: &str) -> Response {
        client().get(format!("{}{route}", self.url)).send().unwrap()
    }

    pub(crate) fn post(&self, route: &str, body: impl Into<Vec<u8>>) -> RequestBuilder {
        client().post(format!("{}{route}", self.url)).body(body.into())
    }

    #[track_caller]
    pub(crate) fn json(&self, route: &str) -> Value {
        self.get(route).error_for_status().unwrap().json().unwrap()
    }

    #[track_caller]
    pub(crate) fn sql(&self, query: &str) -> Vec<String> {
        let answer = self.post("/v1/sql?limit=0", json!({"query": query}).to_string()).send().unwrap();
        cells(&answer.error_for_status().unwrap().json().unwrap(), "")
    }

    /// Standard input stays open.
    pub(crate) fn tell(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Sends SIGTERM, and returns the exit code.
    pub(crate) fn stop(mut self) -> i32 {
        Command::new("sh").args(["-c", &format!("kill {}", self.child.id())]).status().unwrap();
        let _still_open = self.child.stdin.take();
        self.child.wait().unwrap().code().unwrap()
    }
}

fn client() -> Client {
    Client::builder().no_proxy().timeout(None).build().unwrap()
}

impl Drop for Server {
    /// As `kill -9`.
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
