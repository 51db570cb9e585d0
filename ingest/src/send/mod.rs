//! Where redacted batches go: straight to a lake, to Kafka, or to a gateway.

mod client;
mod kafka;

use std::collections::VecDeque;

use futures::FutureExt;
use futures::future::BoxFuture;
use testlake_lake::{Lake, RowsBuilder, Writer};
use testlake_proto::{Problem, ProblemKind, Projects};
use testlake_redact::{Redacted, Redactor};
use tokio::runtime::Handle;

pub use client::{GatewayClient, client_for};
pub use kafka::Publisher;

/// A larger capture travels by reference.
const MAX_INLINE_BYTES: usize = 256 << 10;
/// Where nothing can take a reference: what fits a message beside its attempt's names.
pub(crate) const MAX_KAFKA_CAPTURE_BYTES: usize = 800_000;
const MESSAGES_IN_FLIGHT: usize = 32;
const REQUEST_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub enum Destination {
    Lake {
        lake: Lake,
        writer: Writer,
        flush_bytes: usize,
    },
    /// `lake` or `gateway` takes the captures that are too large for a message.
    Kafka {
        publisher: Publisher,
        lake: Option<Lake>,
        gateway: Option<GatewayClient>,
    },
    Gateway(GatewayClient),
    /// For a preview.
    Nowhere,
}

/// Batches on their way. Its methods block, so it belongs on a thread that may.
pub struct Upload {
    destination: Destination,
    projects: Projects,
    runtime: Handle,
    rows: RowsBuilder,
    row_events: u64,
    request: Vec<u8>,
    /// Each gives the number of duplicates, where the destination can tell.
    receipts: VecDeque<BoxFuture<'static, Result<u64, Problem>>>,
    duplicates: u64,
}

impl Destination {
    pub(crate) fn takes_large_captures(&self) -> bool {
        !matches!(self, Self::Kafka { lake: None, gateway: None, .. })
    }

    /// Needs a Tokio runtime's context.
    pub fn upload(&self) -> Upload {
        let (rows, request, receipts) = Default::default();
        Upload {
            destination: self.clone(),
            projects: Projects::All,
            runtime: Handle::current(),
            rows,
            row_events: 0,
            request,
            receipts,
            duplicates: 0,
        }
    }
}

impl Upload {
    /// It refuses a batch of any other project.
    pub(crate) fn within(self, projects: &Projects) -> Self {
        Self { projects: projects.clone(), ..self }
    }

    /// Gives `redactor` the lake's latest rules, where this process can read the lake.
    pub(crate) fn refresh_rules(&self, redactor: &mut Redactor) -> Result<(), Problem> {
        if let Destination::Lake { lake, .. } | Destination::Kafka { lake: Some(lake), .. } = &self.destination {
            redactor.set_rules(self.runtime.block_on(lake.rules())?);
        }
        Ok(())
    }

    /// The batch is durable only once [`Upload::flush`] has returned.
    pub fn send(&mut self, mut batch: Redacted) -> Result<(), Problem> {
        self.projects.check(&batch.run().project)?;
        let max_bytes =
            if self.destination.takes_large_captures() { MAX_INLINE_BYTES } else { MAX_KAFKA_CAPTURE_BYTES };
        let has_large_capture = batch.captures().any(|capture| capture.content().len() > max_bytes);
        match &self.destination {
            Destination::Lake { lake, flush_bytes, .. } => {
                self.runtime.block_on(lake.check_references(&mut batch))?;
                self.row_events += batch.events();
                self.rows.add(batch);
                if self.rows.bytes() >= *flush_bytes { self.start_commit() } else { Ok(()) }
            }
            Destination::Kafka { lake: None, gateway: None, .. } if has_large_capture => Err(ProblemKind::BadInput
                .because(
                    "a capture is too large for Kafka; add --lake or --server, so that it can travel by reference",
                )),
            Destination::Kafka { lake: None, .. } if has_large_capture => self.add_to_request(batch),
            Destination::Kafka { publisher, lake, .. } => {
                if let Some(lake) = lake {
                    self.runtime.block_on(lake.write_captures(batch.detach_captures(MAX_INLINE_BYTES)))?;
                }
                let publisher = publisher.clone();
                for message in batch.split(kafka::MESSAGE_BYTES) {
                    self.wait_until_in_flight(MESSAGES_IN_FLIGHT)?;
                    self.receipts.push_back(publisher.publish(message)?.map(|delivery| delivery.map(|()| 0)).boxed());
                }
                Ok(())
            }
            Destination::Gateway(_) => self.add_to_request(batch),
            Destination::Nowhere => Ok(()),
        }
    }

    /// Waits until all that was sent is durable. Returns how many of its events the lake is known to have had already.
    pub fn flush(&mut self) -> Result<u64, Problem> {
        self.start_commit()?;
        self.start_request()?;
        self.wait_until_in_flight(0)?;
        Ok(std::mem::take(&mut self.duplicates))
    }

    fn start_commit(&mut self) -> Result<(), Problem> {
        let Destination::Lake { writer, .. } = self.destination.clone() else { return Ok(()) };
        if self.rows.is_empty() {
            return Ok(());
        }
        let (rows, events) = (self.rows.finish(), std::mem::take(&mut self.row_events));
        self.start(async move { Ok(writer.write(rows, events).await?.duplicates) })
    }

    fn add_to_request(&mut self, batch: Redacted) -> Result<(), Problem> {
        for part in batch.split(REQUEST_BYTES) {
            serde_json::to_writer(&mut self.request, &part.into_batch())
                .map_err(|cause| ProblemKind::Internal.because(cause))?;
            self.request.push(b'\n');
            if self.request.len() >= REQUEST_BYTES {
                self.start_request()?;
            }
        }
        Ok(())
    }

    fn start_request(&mut self) -> Result<(), Problem> {
        match self.destination.clone() {
            Destination::Gateway(client) | Destination::Kafka { gateway: Some(client), .. }
                if !self.request.is_empty() =>
            {
                let body = std::mem::take(&mut self.request);
                self.start(async move { client.post_events(body).await })
            }
            _ => Ok(()),
        }
    }

    /// One write runs while the next is prepared.
    fn start(&mut self, write: impl Future<Output = Result<u64, Problem>> + Send + 'static) -> Result<(), Problem> {
        self.wait_until_in_flight(0)?;
        let task = self.runtime.spawn(write);
        self.receipts.push_back(async { task.await.map_err(|cause| ProblemKind::Internal.because(cause))? }.boxed());
        Ok(())
    }

    fn wait_until_in_flight(&mut self, most: usize) -> Result<(), Problem> {
        let excess = self.receipts.len().saturating_sub(most);
        for receipt in self.receipts.drain(..excess) {
            self.duplicates += self.runtime.block_on(receipt)?;
        }
        Ok(())
    }
}
