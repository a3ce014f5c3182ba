//! A rollback first fences every node, and pins each class to the images recorded before the upgrade.

use ekslift_model::k8s::Tool;

use super::*;

table! {
    decisions: f = Fixture::at(Phase::RollbackImages);

    "the fence comes before the pin, and neither needs approval" {} => [
        RaisesFence, marks([NEW, OTHER_NEW], FENCED), Selects(old_ami_pin()), Completes(Phase::RollbackImages)
    ]
    "a failed gate does not hold it up" { f.fence(true).gate(GateVerdict::Fail) }
        => [Selects(old_ami_pin()), Completes(Phase::RollbackImages)]
    "it waits until the class shows the pin" { f.fence(true).world.class.resolved = false }
        => [Selects(old_ami_pin()), waits(Timer::Stall, [Cause::ClassImages])]
    "a class that another tool owns is left to its owner, and the rollback goes on" {
        f.fence(true).world.class.owner = Some(Tool::Terraform)
    } => [LeavesPools(names(["general"])), Completes(Phase::RollbackImages)]
    "`--scope images` waits for that owner" {
        f.roll_back(Scope::Images).skip_to(Phase::RollbackImages).fence(true).world.class.owner = Some(Tool::Terraform)
    } => [LeavesPools(names(["general"])), waits(Timer::Update, [Cause::ClassImages])]
    "a pin that someone undoes is not made twice" { f.go().world.class.selector = alias() }
        => [stops(Reason::Stalled, [Cause::ChangedElsewhere])]
    "`--scope images` ends halted" { f.roll_back(Scope::Images).go().finish_phase() }
        => [stops(Reason::ImagesPinned, [])]
}

table! {
    before_the_control_plane_has_moved: f = Fixture::at(Phase::ControlPlane);

    "nothing is pinned" { f.roll_back(Scope::Addons).skip_to(Phase::RollbackImages) }
        => [Completes(Phase::RollbackImages)]
    "its running update ends first" {
        f.send(UpdateStatus::InProgress).roll_back(Scope::Addons).skip_to(Phase::RollbackImages)
    } => [waits(Timer::Update, [])]
}
