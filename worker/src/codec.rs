//! Carries Calve's plan nodes to workers.
//!
//! DataFusion's own Parquet scan would lose its column matching on the way, without an error, so what travels is the
//! list of file tasks, and each worker builds the Parquet reader itself.

use std::sync::Arc;

use arrow::datatypes::Schema;
use calve_proto::plan::{self as pb, node::Kind};
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion_distributed::DistributedCodec;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalExprNode;
use prost::Message;

use crate::cluster::{Deliver, DeliverExec};
use crate::scan::{Scan, ScanExec};
use crate::unload::UnloadExec;
use crate::write::{Change, ChangeExec, Layout, Load, LoadExec, Route, RouteExec, Write, WriteExec};
use crate::{SealExec, external};

#[derive(Debug)]
pub(crate) struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buf: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        // The converter keeps a join's filter and the scan that it feeds connected.
        let encoded = |exprs: &[Arc<dyn PhysicalExpr>]| -> Result<Vec<Vec<u8>>> {
            let protos = exprs.iter().map(|expr| converter.physical_expr_to_proto(expr, &DistributedCodec));
            protos.map(|proto| Ok(proto?.encode_to_vec())).collect()
        };
        let kind = if let Some(exec) = node.downcast_ref::<ScanExec>() {
            let scan = exec.scan();
            Kind::Scan(pb::Scan {
                name: scan.name.clone(),
                columns: serde_json::to_string(&scan.columns).map_err(external)?,
                parts: serde_json::to_string(&*scan.parts).map_err(external)?,
                tasks: scan.tasks.to_vec(),
                partitions: scan.partitions as u32,
                hints: encoded(&scan.hints)?,
                limit: scan.limit.map(|limit| limit as u64),
                origin: scan.origin.into(),
                deletes: scan.deletes_in_use(),
                name_mapping: scan.name_mapping.as_ref().map(serde_json::to_string).transpose().map_err(external)?,
            })
        } else if let Some(route) = node.downcast_ref::<RouteExec>() {
            Kind::Route(pb::Route { layout: Some(route.operator.0.to_proto()?) })
        } else if let Some(write) = node.downcast_ref::<WriteExec>() {
            Kind::Write(pb::Write { layout: Some(write.operator.0.to_proto()?) })
        } else if let Some(change) = node.downcast_ref::<ChangeExec>() {
            let Change { layout, actions } = &change.operator;
            Kind::Change(pb::Change { layout: Some(layout.to_proto()?), actions: actions.to_vec() })
        } else if let Some(deliver) = node.downcast_ref::<DeliverExec>() {
            Kind::Deliver(deliver.operator.to_proto())
        } else if let Some(load) = node.downcast_ref::<LoadExec>() {
            let Load { ref layout, ref values, only_validates } = load.operator;
            Kind::Load(pb::Load { layout: Some(layout.to_proto()?), values: encoded(values)?, only_validates })
        } else if let Some(unload) = node.downcast_ref::<UnloadExec>() {
            Kind::Unload(unload.operator.clone())
        } else if node.is::<SealExec>() {
            Kind::Seal(pb::Seal {})
        } else {
            return internal_err!("{} is not one of Calve's plan nodes", node.name());
        };
        pb::Node { kind: Some(kind) }.encode(buf).map_err(external)
    }

    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = PhysicalPlanDecodeContext::new(context, &DistributedCodec);
        let decoded = |exprs: &[Vec<u8>], schema: &Schema| -> Result<Vec<Arc<dyn PhysicalExpr>>> {
            let protos = exprs.iter().map(|bytes| PhysicalExprNode::decode(bytes.as_slice()).map_err(external));
            protos.map(|proto| converter.proto_to_physical_expr(&proto?, schema, &context)).collect()
        };
        Ok(match (pb::Node::decode(buf).map_err(external)?.kind, inputs) {
            (Some(Kind::Scan(node)), []) => {
                let origin = pb::Origin::try_from(node.origin).map_err(external)?;
                let columns = serde_json::from_str(&node.columns).map_err(external)?;
                let parts = serde_json::from_str(&node.parts).map_err(external)?;
                let mut scan = Scan::new(node.name, origin, columns, node.tasks)?.with_parts(parts)?;
                scan.deletes = node.deletes.into();
                scan.name_mapping =
                    node.name_mapping.as_deref().map(serde_json::from_str).transpose().map_err(external)?;
                scan.partitions = node.partitions as usize;
                scan.limit = node.limit.map(|limit| limit as usize);
                scan.hints = decoded(&node.hints, &scan.schema)?;
                Arc::new(ScanExec::new(scan))
            }
            (Some(Kind::Route(pb::Route { layout: Some(layout) })), [input]) => {
                Arc::new(RouteExec::new(Arc::clone(input), Route(Layout::from_proto(layout)?)))
            }
            (Some(Kind::Write(pb::Write { layout: Some(layout) })), [input]) => {
                Arc::new(WriteExec::new(Arc::clone(input), Write(Layout::from_proto(layout)?)))
            }
            (Some(Kind::Change(pb::Change { layout: Some(layout), actions })), [input]) => {
                let change = Change { layout: Layout::from_proto(layout)?, actions: actions.into() };
                Arc::new(ChangeExec::new(Arc::clone(input), change))
            }
            (Some(Kind::Deliver(node)), [input]) => {
                Arc::new(DeliverExec::new(Arc::clone(input), Deliver::from_proto(&node)?))
            }
            (Some(Kind::Load(pb::Load { layout: Some(layout), values, only_validates })), [input]) => {
                let (layout, values) = (Layout::from_proto(layout)?, decoded(&values, &input.schema())?);
                Arc::new(LoadExec::new(Arc::clone(input), Load { layout, values, only_validates }))
            }
            (Some(Kind::Unload(how)), [input]) => Arc::new(UnloadExec::new(Arc::clone(input), how)),
            (Some(Kind::Seal(_)), [input]) => Arc::new(SealExec(Arc::clone(input))),
            _ => return internal_err!("unknown plan node; do the coordinator and this worker have the same version?"),
        })
    }
}
