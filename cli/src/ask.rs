//! The commands that read, from a lake or through a server.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use testlake_ingest::GatewayClient;
use testlake_proto::{Filter, Page, Paging, Problem, ProblemKind, Search};
use testlake_query::{Queries, Question};

use crate::place::Place;
use crate::print::{self, Format};

#[derive(clap::Args, Default)]
pub(crate) struct Output {
    /// Write to this file [default: standard output]
    #[arg(long, short, env = "TESTLAKE_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct List {
    #[arg(long, short, env = "TESTLAKE_FORMAT", value_enum, ignore_case = true, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
#[command(mut_arg("limit", |limit| limit.help("The most rows to list [default: all]")))]
pub(crate) struct Sql {
    query: String,
    #[arg(long, short, env = "TESTLAKE_FORMAT", value_enum, ignore_case = true, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    paging: Paging,
}

#[derive(Clone, Copy, ValueEnum)]
enum ExportFormat {
    /// Everything, with captures inline; it can be ingested again
    Native,
    /// One attempt a line
    Ndjson,
    /// One attempt a row
    Csv,
}

#[derive(clap::Args)]
pub(crate) struct Export {
    #[arg(long, short, env = "TESTLAKE_FORMAT", value_enum, ignore_case = true)]
    format: ExportFormat,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    filter: Filter,
}

impl List {
    pub(crate) async fn run(self, question: Question, place: &Place) -> Result<(), Problem> {
        let columns = print::table_columns(&question);
        let page = match place.client()? {
            Some(server) => {
                let request = server.request(Method::GET, &question.route()).query(&self.filter).query(&self.paging);
                fetch(&server, if let Question::Search(search) = &question { request.query(search) } else { request })
                    .await?
            }
            None => Queries::new(place.open_lake().await?)?.list(question, self.filter, &self.paging).await?,
        };
        self.output.show(&page, self.format, Some(columns))
    }
}

impl Sql {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let page = match place.client()? {
            Some(server) => {
                fetch(
                    &server,
                    server
                        .request(Method::POST, &["v1", "sql"])
                        .query(&self.paging)
                        .json(&json!({"query": self.query})),
                )
                .await?
            }
            None => Queries::new(place.open_lake().await?)?.sql(self.query, &self.paging).await?,
        };
        self.output.show(&page, self.format, None)
    }
}

impl Export {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let Self { format, output, filter } = self;
        let format = match format {
            ExportFormat::Native => return export_native(&filter, &output, place).await,
            ExportFormat::Ndjson => Format::Ndjson,
            ExportFormat::Csv => Format::Csv,
        };
        let paging = Paging { limit: Some(0), cursor: None };
        List { format, output, paging, filter }.run(Question::Search(Search::default()), place).await
    }
}

async fn export_native(filter: &Filter, output: &Output, place: &Place) -> Result<(), Problem> {
    let mut chunks = match place.client()? {
        Some(server) => {
            let response = server.send_patiently(server.request(Method::GET, &["v1", "export"]).query(filter)).await?;
            response.bytes_stream().map_ok(Vec::from).map_err(move |cause| server.unavailable(cause)).boxed()
        }
        None => Queries::new(place.open_lake().await?)?.export_native(filter)?.boxed(),
    };
    let (mut out, mut written) = (output.open()?, Ok(()));
    while let Some(chunk) = chunks.try_next().await?.filter(|_| written.is_ok()) {
        written = out.write_all(&chunk);
    }
    output.close(written.and_then(|()| out.flush()))
}

async fn fetch(server: &GatewayClient, request: RequestBuilder) -> Result<Page, Problem> {
    server.send_patiently(request).await?.json().await.map_err(|cause| server.unavailable(cause))
}

impl Output {
    pub(crate) fn show(&self, page: &Page, format: Format, table_columns: Option<&[&str]>) -> Result<(), Problem> {
        let mut out = self.open()?;
        self.close(print::page(page, format, table_columns, &mut out).and_then(|()| out.flush()))?;
        if let Some(next) = page.next.as_ref().filter(|_| format != Format::Json) {
            eprintln!("{} of {}; --limit 0 lists all, and --cursor {next} the next ones", page.items.len(), page.total);
        }
        Ok(())
    }

    fn open(&self) -> Result<BufWriter<Box<dyn Write>>, Problem> {
        Ok(BufWriter::new(match &self.output {
            Some(path) => Box::new(File::create(path).map_err(|cause| self.unwritable(&cause))?),
            None => Box::new(io::stdout()),
        }))
    }

    /// A reader such as `head` may leave early.
    fn close(&self, written: io::Result<()>) -> Result<(), Problem> {
        written.or_else(
            |cause| if cause.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(self.unwritable(&cause)) },
        )
    }

    fn unwritable(&self, cause: &io::Error) -> Problem {
        let name = self.output.as_ref().map_or("standard output".into(), |path| path.to_string_lossy());
        ProblemKind::BadInput.because(format!("cannot write {name}: {cause}"))
    }
}
