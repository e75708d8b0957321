//! Hands workers the credentials for the volumes and the other catalogs' tables that a plan touches.

use calve_proto::plan::access_client::AccessClient;
use calve_proto::plan::{self as pb, Origin, access_server};
use calve_storage::{Loan, Storage};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use tonic::{Request, Response, Status};
use url::Url;

use super::Channels;
use crate::external;
use crate::scan::ScanExec;
use crate::stand_in::Plan;
use crate::write::WriteExec;

pub(super) struct Borrower(pub(super) Storage);

#[tonic::async_trait]
impl access_server::Access for Borrower {
    async fn lend(&self, request: Request<pb::Loan>) -> Result<Response<pb::Lent>, Status> {
        self.0.borrow(request.into_inner());
        Ok(Response::new(pb::Lent {}))
    }
}

/// For the tables that a plan reads and writes, before it is cut into stages.
pub fn loan_for(plan: &Plan, storage: &Storage) -> Result<Loan> {
    let mut loan = Loan::default();
    plan.apply(|node| {
        if let Some(scan) =
            node.downcast_ref::<ScanExec>().map(ScanExec::scan).filter(|it| matches!(it.origin, Origin::Table))
        {
            let deletes = scan.deletes.iter().flat_map(|set| &set.files).map(|file| file.location.as_str());
            loan.add(storage, scan.tasks.iter().map(|task| task.location.as_str()).chain(deletes));
        } else if let Some(write) = node.downcast_ref::<WriteExec>() {
            loan.add(storage, [write.operator.0.location_for_copy().as_str()].into_iter());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(loan)
}

impl Channels {
    pub async fn lend(&self, worker: &Url, terms: pb::Loan) -> Result<()> {
        AccessClient::new(self.to(worker)?).lend(terms).await.map(drop).map_err(external)
    }
}
