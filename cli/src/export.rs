//! `testlake export`.

use std::io;

use futures::{StreamExt, TryStreamExt};
use reqwest::Method;
use testlake_proto::{ExportFormat, Filter, Problem, ProblemKind};
use testlake_query::Queries;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::ask::Output;
use crate::blocking;
use crate::place::Place;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Export {
    #[command(flatten)]
    asked: testlake_proto::Export,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    filter: Filter,
}

impl Export {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let Self { asked, output, filter } = self;
        let folder = output.path().filter(|path| {
            asked.format == ExportFormat::Allure && path.extension().is_none_or(|ending| ending != "tar")
        });
        let (folder, pieces) = (
            folder.map(std::path::Path::to_owned),
            match place.client()? {
                Some(server) => {
                    let response = server
                        .send_patiently(server.request(Method::GET, &["v1", "export"]).query(&filter).query(&asked))
                        .await?;
                    response.bytes_stream().map_err(move |cause| server.unavailable(cause)).boxed()
                }
                None => Queries::for_one_question(place.open_lake().await?, &filter)?
                    .export(asked, filter, std::time::Duration::MAX, None)?
                    .map_ok(Into::into)
                    .boxed(),
            },
        );
        let mut input = SyncIoBridge::new(StreamReader::new(pieces.map_err(io::Error::other)));
        blocking(move || match folder {
            Some(folder) => tar::Archive::new(input).unpack(&folder).map_err(|cause| {
                cause.downcast::<Problem>().unwrap_or_else(|cause| {
                    ProblemKind::BadInput.because(format!("cannot write {}: {cause}", folder.display()))
                })
            }),
            None => output.write(|out| io::copy(&mut input, out).map(drop)),
        })
        .await
    }
}
