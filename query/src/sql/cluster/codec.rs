//! Our scan, as bytes for another process.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalExprNode;
use prost::Message;
use testlake_lake::Lake;

use crate::engine::{external, internal};
use crate::sql::Columns;
use crate::sql::scan::{Scan, Source, Subject};

/// No message of Ballista's own begins so: its first byte would name field 0.
const OURS: &[u8] = b"\0testlake";

#[derive(Message)]
struct EncodedScan {
    /// As JSON.
    #[prost(string, tag = "1")]
    subject: String,
    #[prost(message, repeated, tag = "2")]
    filters: Vec<PhysicalExprNode>,
}

#[derive(Debug, Default)]
pub(super) struct Codec {
    lake: Option<Lake>,
    ballista: BallistaPhysicalExtensionCodec,
}

impl Codec {
    pub(super) fn reading(lake: Lake) -> Self {
        Self { lake: Some(lake), ..Self::default() }
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(scan) = node.downcast_ref::<Scan>() else { return self.ballista.try_encode(node, bytes, converter) };
        let filters = scan
            .filters
            .iter()
            .map(|filter| serialize_physical_expr(&filter.expression, self))
            .collect::<Result<_>>()?;
        bytes.extend(OURS);
        bytes.extend(EncodedScan { subject: serde_json::json!(scan.subject).to_string(), filters }.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(own), [list]) = (bytes.strip_prefix(OURS), inputs) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        let EncodedScan { subject, filters } = EncodedScan::decode(own).map_err(|cause| external(internal(cause)))?;
        let subject: Subject = serde_json::from_str(&subject).map_err(|cause| external(internal(cause)))?;
        let table = subject.table()?;
        let filters =
            filters.iter().map(|filter| parse_physical_expr(filter, context, &table, self)).collect::<Result<_>>()?;
        Scan::of(
            subject,
            filters,
            Source { lake: self.lake.clone(), opened: Default::default(), columns: Columns::default() },
            list.clone(),
        )
    }
}
