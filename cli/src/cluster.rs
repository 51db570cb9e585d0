//! `testlake cluster`: the processes of Ballista.

use std::net::SocketAddr;
use std::path::PathBuf;

use reqwest::Url;
use testlake_proto::{Problem, ProblemKind};
use testlake_query::cluster::{Executor, run_scheduler};

use crate::listen::resolve;
use crate::place::Place;
use crate::signals;

#[derive(clap::Args)]
pub(crate) struct Cluster {
    #[command(subcommand)]
    node: Node,
    /// The name that the others reach it by [default: that of --listen]
    #[arg(long, global = true, env = "TESTLAKE_ADVERTISE", value_name = "HOST")]
    advertise: Option<String>,
    /// Listen beyond loopback. Whoever reaches these ports can read every project
    #[arg(long, global = true, env = "TESTLAKE_TRUSTED_NETWORK")]
    trusted_network: bool,
}

#[derive(clap::Subcommand)]
enum Node {
    /// Share out the queries that `serve --cluster` sends
    Scheduler {
        #[arg(long, env = "TESTLAKE_LISTEN", default_value = "127.0.0.1:50050", value_name = "ADDR")]
        listen: String,
    },
    /// Read the lake, and run parts of queries
    Executor {
        #[arg(long, env = "TESTLAKE_SCHEDULER", default_value = "http://127.0.0.1:50050", value_name = "URL")]
        scheduler: Url,
        /// Where it gives out its results
        #[arg(long, env = "TESTLAKE_LISTEN", default_value = "127.0.0.1:50051", value_name = "ADDR")]
        listen: String,
        /// Where it takes its tasks
        #[arg(long, env = "TESTLAKE_CONTROL_PORT", default_value_t = 50052, value_name = "PORT")]
        control_port: u16,
        /// For partial results [default: a temporary folder]
        #[arg(long, env = "TESTLAKE_WORK_DIR", value_name = "DIR")]
        work_dir: Option<PathBuf>,
    },
}

impl Cluster {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let allowed = async |listen: &str| -> Result<SocketAddr, Problem> {
            let refusal = "Ballista has no authentication: beyond loopback, fence its ports and give --trusted-network";
            let address =
                Some(resolve(listen).await?).filter(|address| address.ip().is_loopback() || self.trusted_network);
            address.ok_or_else(|| ProblemKind::BadInput.because(refusal))
        };
        let advertise = self.advertise;
        match self.node {
            Node::Scheduler { listen } => {
                let address = allowed(&listen).await?;
                signals::stop_token().run_until_cancelled(run_scheduler(address, advertise)).await.unwrap_or(Ok(()))
            }
            Node::Executor { scheduler, listen, control_port, work_dir } => {
                let address = allowed(&listen).await?;
                Executor { scheduler, address, control_port, advertise, work_dir }.run(place.open_lake().await?).await
            }
        }
    }
}
