//! The commands that read, from a lake or through a server.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::json;
use testlake_ingest::GatewayClient;
use testlake_proto::{Filter, Page, Paging, Problem, ProblemKind};
use testlake_query::{Analysis, Offload, Queries, Question};

use crate::place::Place;
use crate::print::{self, Format};

#[derive(clap::Args, Default)]
pub(crate) struct Output {
    /// Write to this file [default: standard output]
    #[arg(long, short, env = "TESTLAKE_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
}

/// How a list is shown.
#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct View {
    #[arg(long, short, env = "TESTLAKE_FORMAT", value_enum, ignore_case = true, default_value_t)]
    pub(crate) format: Format,
    #[command(flatten)]
    pub(crate) output: Output,
    #[command(flatten)]
    pub(crate) paging: Paging,
}

#[derive(clap::Args)]
pub(crate) struct List {
    #[command(flatten)]
    pub(crate) view: View,
    #[command(flatten)]
    pub(crate) filter: Filter,
}

/// A list with options of its own.
#[derive(clap::Args)]
pub(crate) struct ListWith<Own: clap::Args> {
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Args)]
#[command(mut_arg("limit", |limit| limit.help("The most rows to list [default: all]")))]
pub(crate) struct Sql {
    /// One SELECT, in DataFusion's dialect
    query: String,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    offload: Offload,
}

pub(crate) async fn page(question: &Question, filter: Filter, paging: &Paging, place: &Place) -> Result<Page, Problem> {
    let Some(server) = place.client()? else {
        return Queries::for_one_question(place.open_lake().await?, &filter)?
            .list(question.clone(), filter, paging)
            .await;
    };
    let (route, mut own) = question.route();
    own.as_object_mut().into_iter().for_each(|own| own.retain(|_, value| !value.is_null()));
    fetch(&server, server.request(Method::GET, &route).query(&filter).query(paging).query(&own)).await
}

impl View {
    pub(crate) fn show(&self, page: &Page, table_columns: Option<&str>) -> Result<(), Problem> {
        self.output.show(page, self.format, table_columns)
    }
}

impl List {
    pub(crate) async fn run(self, question: Question, place: &Place) -> Result<(), Problem> {
        self.view
            .show(&page(&question, self.filter, &self.view.paging, place).await?, Some(print::table_columns(&question)))
    }
}

impl<Own: clap::Args> ListWith<Own> {
    pub(crate) async fn run(self, question: impl FnOnce(Own) -> Question, place: &Place) -> Result<(), Problem> {
        self.list.run(question(self.own), place).await
    }

    pub(crate) async fn analyse(self, analysis: impl FnOnce(Own) -> Analysis, place: &Place) -> Result<(), Problem> {
        self.run(|own| Question::Analysis(analysis(own)), place).await
    }
}

impl Sql {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let page = match place.client()? {
            Some(server) => {
                let request = server.request(Method::POST, &["v1", "sql"]).query(&self.view.paging);
                fetch(&server, request.json(&json!({"query": self.query}))).await?
            }
            None => Queries::new(place.open_lake().await?)?.sql(self.query, &self.view.paging, self.offload).await?,
        };
        self.view.show(&page, None)
    }
}

pub(crate) async fn fetch<T: DeserializeOwned>(server: &GatewayClient, request: RequestBuilder) -> Result<T, Problem> {
    server.send_patiently(request).await?.json().await.map_err(|cause| server.unavailable(cause))
}

pub(crate) fn tell_of_more(page: &Page) {
    if let Some(next) = &page.next {
        eprintln!("{} of {}; --limit 0 lists all, and --cursor {next} the next ones", page.items.len(), page.total);
    }
}

impl Output {
    pub(crate) fn show(&self, page: &Page, format: Format, table_columns: Option<&str>) -> Result<(), Problem> {
        self.write(|out| print::page(page, format, table_columns, out))?;
        if format != Format::Json {
            tell_of_more(page);
        }
        Ok(())
    }

    pub(crate) fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Problem> {
        let mut out = self.open()?;
        self.close(write(&mut out).and_then(|()| out.flush()))
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.output.as_deref()
    }

    fn open(&self) -> Result<BufWriter<Box<dyn Write>>, Problem> {
        Ok(BufWriter::new(match &self.output {
            Some(path) => Box::new(File::create(path).map_err(|cause| self.unwritable(&cause))?),
            None => Box::new(io::stdout()),
        }))
    }

    /// A reader such as `head` may leave early.
    fn close(&self, written: io::Result<()>) -> Result<(), Problem> {
        written.or_else(|cause| match cause.downcast::<Problem>() {
            Ok(of_the_input) => Err(of_the_input),
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Err(cause) => Err(self.unwritable(&cause)),
        })
    }

    fn unwritable(&self, cause: &io::Error) -> Problem {
        let name = self.output.as_ref().map_or("standard output".into(), |path| path.to_string_lossy());
        ProblemKind::BadInput.because(format!("cannot write {name}: {cause}"))
    }
}
