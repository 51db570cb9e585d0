//! The lake or the server that a command works on.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use testlake_ingest::GatewayClient;
use testlake_lake::{Lake, Store};
use testlake_proto::{Problem, ProblemKind};

const DEFAULT_LAKE: &str = ".testlake";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Where")]
pub(crate) struct Place {
    /// A folder, or an s3://, gs:// or az:// URL [default: .testlake]
    #[arg(long, global = true, env = "TESTLAKE_LAKE", value_name = "PATH|URL")]
    pub(crate) lake: Option<String>,
    /// A `testlake serve`, in place of the lake
    #[arg(long, global = true, env = "TESTLAKE_SERVER", hide_env_values = true, value_name = "URL")]
    pub(crate) server: Option<String>,
    /// For a server that asks for one: from `testlake token create`, or an OIDC ID token
    #[arg(long, global = true, env = "TESTLAKE_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
    /// The settings file, which holds the redaction rules [default: testlake.toml]
    #[arg(long, global = true, env = "TESTLAKE_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// How long to wait for a broker, store or server that does not answer
    #[arg(long, global = true, env = "TESTLAKE_TIMEOUT", default_value = "30s", value_parser = humantime::parse_duration)]
    pub(crate) timeout: Duration,
}

impl Place {
    /// CI systems set a variable that has no value to nothing.
    pub(crate) fn named_lake(&self) -> Option<&str> {
        self.lake.as_deref().filter(|lake| !lake.is_empty())
    }

    /// Whether it is a folder that nothing has been stored in.
    pub(crate) fn names_no_lake_yet(&self) -> bool {
        let location = self.named_lake().unwrap_or(DEFAULT_LAKE);
        self.server.as_deref().is_none_or(str::is_empty) && !location.contains("://") && !Path::new(location).exists()
    }

    pub(crate) async fn open_lake(&self) -> Result<Lake, Problem> {
        let location = self.named_lake().unwrap_or(DEFAULT_LAKE);
        // A mistyped path can name a folder of other things, which must not answer as an empty lake.
        let names: Vec<_> =
            std::fs::read_dir(location).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
        let is_visible = |name: &OsString| !name.as_encoded_bytes().starts_with(b".");
        if names.iter().any(is_visible)
            && !names
                .iter()
                .any(|name| ["evidence", "captures", "rules", "annotations", "access"].iter().any(|ours| name == ours))
        {
            return Err(ProblemKind::BadInput.because(format!("there is no lake at {location}: it holds other files")));
        }
        Ok(Lake::open(Store::open(location, self.timeout)?).await?)
    }

    pub(crate) async fn open_or_create_lake(&self) -> Result<Lake, Problem> {
        let store = Store::open_or_create(self.named_lake().unwrap_or(DEFAULT_LAKE), self.timeout)?;
        if self.named_lake().is_none() {
            // It lies in a work tree more often than not.
            std::fs::write(format!("{DEFAULT_LAKE}/.gitignore"), "*\n").ok();
        }
        ready_for_writes(Lake::open(store).await?).await
    }

    pub(crate) async fn open_lake_to_change(&self, command: &str) -> Result<Lake, Problem> {
        self.refuse_server(command)?;
        ready_for_writes(self.open_lake().await?).await
    }

    /// The arguments that start a process for SQL on the same lake.
    pub(crate) fn sql_worker(&self) -> Vec<String> {
        let lake = self.named_lake().unwrap_or(DEFAULT_LAKE);
        vec!["sql-worker".into(), format!("--lake={lake}"), format!("--timeout={}ms", self.timeout.as_millis())]
    }

    pub(crate) fn refuse_server(&self, command: &str) -> Result<(), Problem> {
        let refusal = || {
            ProblemKind::BadInput
                .because(format!("{command} works on the lake itself; give --lake in place of --server"))
        };
        self.client()?.map_or(Ok(()), |_| Err(refusal()))
    }

    pub(crate) fn client(&self) -> Result<Option<GatewayClient>, Problem> {
        self.server
            .as_deref()
            .filter(|url| !url.is_empty())
            .map(|url| GatewayClient::new(url, self.token.as_deref(), self.timeout))
            .transpose()
    }
}

async fn ready_for_writes(lake: Lake) -> Result<Lake, Problem> {
    lake.store().check_refuses_second_create().await?;
    Ok(lake)
}
