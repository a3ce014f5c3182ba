//! The runner's writes. Each one that changes the cluster needs proof that its intent is in the journal.

use ekslift_adapters::terraform::{Applied, PlanFile, Root};
use ekslift_adapters::{WriteAccess, kube};
use ekslift_core::journal::{DelegationEvent, Event, UpdateProgress};
use ekslift_model::clock::Clock;
use ekslift_model::upgrade::{Edit, EksChange, TerraformError};
use ekslift_model::{ApiError, RequestToken, RunId, UpdateId};
use futures::future::BoxFuture;

use crate::journal::{Intent, Write};

/// An EKS update, with the request token that makes a second request harmless.
pub(super) struct UpdateRequest {
    pub change: EksChange,
    pub token: RequestToken,
    pub earlier: Vec<UpdateId>,
}

impl Write for UpdateRequest {
    fn to_event(&self) -> Event {
        let Self { change, token, earlier } = self;
        Event::UpdateIntended { change: change.clone(), token: token.clone(), earlier: earlier.clone() }
    }

    /// The intent may also have come with the summary of a run that was taken over.
    fn is_intended_by(&self, event: &Event) -> bool {
        match event {
            Event::UpdateIntended { token, .. } => *token == self.token,
            Event::RunStarted(opening) | Event::TakenOver(opening) => opening.summary.update.iter().any(
                |open| matches!(&open.progress, UpdateProgress::Intended { token, .. } if *token == self.token),
            ),
            _ => false,
        }
    }
}

impl Write for Edit {
    fn to_event(&self) -> Event {
        Event::EditIntended { edit: self.clone() }
    }
}

/// An apply of the saved Terraform plan. `earlier` lists the EKS updates that are not its work.
pub(super) struct ApplyRequest {
    pub earlier: Vec<UpdateId>,
}

impl Write for ApplyRequest {
    fn to_event(&self) -> Event {
        DelegationEvent::ApplyIntended { earlier: self.earlier.clone() }.into()
    }
}

/// A session's means to write.
pub(super) struct Writer(WriteAccess);

impl Writer {
    pub fn new(access: WriteAccess) -> Self {
        Self(access)
    }

    pub async fn update(&self, intent: &Intent<UpdateRequest>) -> Result<UpdateId, ApiError> {
        let UpdateRequest { change, token, .. } = intent.write();
        Box::pin(self.0.eks().start(change, token)).await
    }

    pub async fn edit(
        &self,
        intent: &Intent<Edit>,
        reader: &kube::Reader,
        run: RunId,
    ) -> Result<(), ApiError> {
        Box::pin(self.0.objects(reader, run).edit(intent.write())).await
    }

    pub fn apply(
        &self,
        _: Intent<ApplyRequest>,
        root: Root,
        plan: PlanFile,
        clock: Clock,
    ) -> Result<BoxFuture<'static, Applied>, TerraformError> {
        self.0.apply(root, plan, clock)
    }

    /// The Lease and the ConfigMap only describe the run, so they need no intent.
    pub fn run_state(&self, reader: &kube::Reader) -> kube::RunStateWriter {
        self.0.run_state(reader)
    }

    /// Events only describe the run, so they need no intent.
    pub fn events(&self, reader: &kube::Reader) -> kube::EventWriter {
        self.0.events(reader)
    }
}
