//! What an operator sees before agreeing to something.

use super::*;
use crate::machine::{Approval, Question, Run};
use crate::model::*;
use crate::plan::Action;
use crate::runner::Prompt;

/// Sets out what is at stake, and returns the question.
pub fn prompt(page: &mut Page, prompt: &Prompt, run: &Run) -> String {
    let (cluster, from) = (&run.playbook.cluster.name, run.playbook.from);
    match prompt {
        Prompt::Machine(Question::Approve(Approval::Phase(Phase::RollbackControlPlane))) => {
            page.line(PLAIN, "Nodes and add-ons are back. EKS cannot pause or cancel the next step.");
            format!("Take the control plane of {cluster} back to {from}?")
        }
        Prompt::Machine(Question::Approve(Approval::Phase(phase))) => {
            let planned = run.plan.iter().flat_map(|plan| &plan.steps).filter(|step| step.phase == *phase);
            steps(
                page,
                &planned.cloned().collect::<Vec<_>>(),
                run.plan.as_ref().map_or(&[], |plan| &plan.estimates),
            );
            format!("Go ahead with {phase} on {cluster}?")
        }
        Prompt::Machine(Question::Approve(Approval::Canary(class))) => {
            page.line(
                PLAIN,
                format_args!(
                    "The canary of class {class} runs its workloads, and stayed healthy through its soak."
                ),
            );
            format!("Replace the remaining nodes of {cluster}?")
        }
        Prompt::Machine(Question::Approve(Approval::Fargate)) => {
            let planned = run.plan.iter().flat_map(|plan| &plan.steps);
            let restarts = planned
                .filter(|step| step.phase == Phase::NodeGroups && step.action == Action::RestartWorkload);
            steps(page, &restarts.cloned().collect::<Vec<_>>(), &[]);
            "Restart the workloads on Fargate, one at a time?".into()
        }
        Prompt::Machine(Question::DeleteUnready(pods)) => {
            page.line(
                PLAIN,
                "These pods are unready, and their PDBs are too far gone to allow even their eviction:",
            );
            for pod in pods {
                page.line(PLAIN, format_args!("  {pod}"));
            }
            "Delete them, and any more that are stuck the same way?".into()
        }
        Prompt::ClearHalt => {
            page.line(WARN, format_args!("Halted, because {}", run.stop().map_or("", |stop| &stop.message)));
            "Clear that halt and go on?".into()
        }
        Prompt::Rollback(scope, reverse) => {
            plan(page, reverse);
            format!("Roll {cluster} back as far as its {}?", scope.in_words())
        }
        Prompt::Abort(consequences) => {
            page.line(
                PLAIN,
                format_args!("Aborting closes run {} and removes its fence and other marks.", run.id),
            );
            for sentence in *consequences {
                page.line(PLAIN, sentence);
            }
            format!("Abort the run on {cluster}?")
        }
    }
}
