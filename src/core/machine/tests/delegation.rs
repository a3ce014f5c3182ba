//! Under the `terraform` and `external` drivers, somebody else makes the change and the live cluster is the judge.

use ekslift_model::upgrade::{OwnedChange, TerraformError, TerraformErrorKind};

use super::*;
use crate::journal::{Approval, DelegationEvent};

const TERRAFORM: &str = "
driver: {default: api, cluster: terraform}
terraform: {dir: infra, values: {cluster: {file: prod.tfvars, key: cluster_version}}}";

fn change() -> OwnedChange {
    OwnedChange::Eks(control_plane_change(FROM, TO))
}

/// The fence is up and the AMIs are held, so the control plane's update comes next.
fn ready(driver: &str) -> Fixture {
    let mut f = Fixture::at(Phase::ControlPlane);
    f.configure(driver).approve();
    f
}

fn edited(f: &mut Fixture) -> &mut Fixture {
    f.go().record(DelegationEvent::EditIntended { change: change(), edits: Vec::new() }.into())
}

fn planned(f: &mut Fixture) -> &mut Fixture {
    let plan = DelegationEvent::Planned { summary: Vec::new(), findings: Vec::new(), evidence: Vec::new() };
    edited(f).record(plan.into())
}

fn approval() -> Approval {
    Approval::Plan(change().subject().to_string())
}

fn approved(f: &mut Fixture) -> &mut Fixture {
    planned(f).grant(approval())
}

fn applied(f: &mut Fixture, error: Option<TerraformErrorKind>) -> &mut Fixture {
    let blocker = ekslift_model::upgrade::Blocker::new(Cause::Terraform, "terraform", "it failed");
    let trouble = error.map(|kind| TerraformError::new(kind, blocker));
    approved(f).record(DelegationEvent::ApplyIntended { earlier: Vec::new() }.into());
    f.record(DelegationEvent::Applied { trouble, evidence: Vec::new() }.into())
}

table! {
    external: f = ready("driver: {default: api, cluster: external}");

    "the owner is asked only once the fence is up" {} => [
        RaisesFence, marks([OLD, OTHER_OLD], FENCED), Remembers, Selects(old_ami_pin()), TakesLedger,
        AsksOwner(change()), waits(Timer::Update, [Cause::Owner])
    ]
    "the owner's update is followed" { f.go().list(control_plane_change(FROM, TO), UpdateStatus::InProgress) }
        => [Adopts, waits(Timer::Update, [])]
    "an owner who never acts halts the run" { f.wait_out() }
        => [TakesLedger, stops(Reason::Stalled, [Cause::Owner])]
    "the time limit ends the wait" { f.go().run_out_of_time() }
        => [stops(Reason::TimeLimit, [])]
}

table! {
    terraform: f = ready(TERRAFORM);

    "the code is edited only once the fence is up" {} => [
        RaisesFence, marks([OLD, OTHER_OLD], FENCED), Remembers, Selects(old_ami_pin()), TakesLedger,
        EditsCode(change())
    ]
    "edited code is planned" { edited(&mut f) }
        => [PlansCode]
    "the plan needs its own approval" { planned(&mut f) }
        => [Asks(approval())]
    "an approved plan is applied" { approved(&mut f) }
        => [AppliesPlan]
    "no plan is applied while a disruption is under way" { approved(&mut f).world.node(OLD).chosen = true }
        => [waits(Timer::Stall, [Cause::Disruption])]
    "Terraform's success is not believed" { applied(&mut f, None).wait_out() }
        => [Abandons(Some(Reason::Stalled)), AndSoOn]
    "an interrupted apply that changed nothing starts over" {
        applied(&mut f, Some(TerraformErrorKind::Interrupted)).wait_out()
    } => [Abandons(None), RevertsCode]
    "expired credentials pause the run" { applied(&mut f, Some(TerraformErrorKind::Credentials)) }
        => [stops(Reason::Credentials, [Cause::Terraform])]
}
