//! Attaching a file to a Jira issue: `POST /rest/api/2/issue/{key}/attachments`, which Cloud and Data Center both have.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{StatusCode, Url, redirect};
use testlake_ingest::client_for;
use testlake_proto::{Problem, ProblemKind, content_digest, given, with_causes};

const UPLOAD_BYTES_PER_SECOND: usize = 256 << 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Jira")]
pub(crate) struct Jira {
    /// Attach it to this issue, such as SHOP-412
    #[arg(long, value_name = "KEY")]
    attach_to: Option<String>,
    /// The site, such as https://shop.atlassian.net
    #[arg(long, env = "TESTLAKE_JIRA_URL", value_name = "URL")]
    jira_url: Option<String>,
    /// For Jira Cloud, the account's e-mail address; without it the token is a personal access token
    #[arg(long, env = "TESTLAKE_JIRA_USER")]
    jira_user: Option<String>,
    /// Give it in its variable, since other users can see a command line
    #[arg(long, env = "TESTLAKE_JIRA_TOKEN", hide_env_values = true)]
    jira_token: Option<String>,
}

pub(crate) struct Issue {
    key: String,
    attachments: Url,
    user: Option<String>,
    token: String,
}

impl Jira {
    /// `None` when nothing is to be attached.
    pub(crate) fn issue(self) -> Result<Option<Issue>, Problem> {
        let (Some(key), bad) = (self.attach_to, |cause: &str| ProblemKind::BadInput.because(cause)) else {
            return Ok(None);
        };
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(bad("--attach-to takes an issue's key, such as SHOP-412"));
        }
        let site = given(&self.jira_url).and_then(|site| {
            Url::parse(&format!("{}/rest/api/2/issue/{key}/attachments", site.trim_end_matches('/'))).ok()
        });
        // Over plain HTTP the token would be read on its way.
        let is_safe = |url: &Url| {
            url.scheme() == "https"
                || (url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
        };
        let attachments =
            site.filter(is_safe).ok_or_else(|| bad("set TESTLAKE_JIRA_URL to the site's https:// address"))?;
        let token = given(&self.jira_token).ok_or_else(|| bad("set TESTLAKE_JIRA_TOKEN"))?.into();
        Ok(Some(Issue { key, attachments, user: given(&self.jira_user).map(String::from), token }))
    }
}

impl Issue {
    /// `name` must be safe in a header.
    pub(crate) async fn attach(self, name: &str, content: Vec<u8>, timeout: Duration) -> Result<(), Problem> {
        let unavailable = |cause: reqwest::Error| {
            ProblemKind::Unavailable.because(format!("cannot reach Jira: {}", with_causes(&cause.without_url())))
        };
        // No file holds its own digest.
        let (boundary, timeout) =
            (content_digest(&content), timeout + Duration::from_secs((content.len() / UPLOAD_BYTES_PER_SECOND) as u64));
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\nContent-Type: application/octet-stream\r\n\r\n"
        );
        let request = (client_for(&self.attachments)
            .redirect(redirect::Policy::none())
            .timeout(timeout)
            .build()
            .map_err(unavailable)?)
        .post(self.attachments)
        .header("X-Atlassian-Token", "no-check")
        .header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
        .body([head.into_bytes(), content, format!("\r\n--{boundary}--\r\n").into_bytes()].concat());
        let request = match self.user {
            Some(user) => request.basic_auth(user, Some(self.token)),
            None => request.bearer_auth(self.token),
        };
        let response = request.send().await.map_err(unavailable)?;
        let (status, key) = (response.status(), self.key);
        let cause = match status {
            // A sign-in page is a 200 too.
            _ if status.is_success()
                && response.json::<Vec<serde_json::Value>>().await.is_ok_and(|attached| !attached.is_empty()) =>
            {
                println!("attached {name} to {key}");
                return Ok(());
            }
            StatusCode::UNAUTHORIZED => "the user or the token is wrong",
            StatusCode::FORBIDDEN => "attachments are off, or this user may not add them",
            StatusCode::NOT_FOUND => "there is no such issue, or this user cannot see it",
            StatusCode::PAYLOAD_TOO_LARGE => "the file is over the site's limit",
            _ => "it did not answer as Jira does",
        };
        Err(ProblemKind::from_status(status).because(format!("nothing was attached to {key}: {cause} ({status})")))
    }
}
