//! What an operator sees before agreeing to something.

use ekslift_core::journal::Approval;
use ekslift_core::machine::{Prompt, Question, Run};
use ekslift_model::upgrade::Phase;

use super::{PLAIN, Page, WARN};
use crate::plan::plan;
use crate::{approval, hops};

/// The cluster name that the operator must type to approve a control-plane change. A `y` is too easy to give, and does
/// not show which cluster was meant.
pub fn name_to_type<'a>(prompt: &Prompt, run: &'a Run) -> Option<&'a str> {
    let Prompt::Machine(Question::Approve(Approval::Phase(phase))) = prompt else { return None };
    matches!(phase, Phase::ControlPlane | Phase::RollbackControlPlane).then_some(&run.playbook.cluster.name)
}

/// Sets out what is at stake, and returns the question.
pub fn prompt(page: &mut Page, prompt: &Prompt, run: &Run) -> String {
    let (cluster, from) = (&run.playbook.cluster.name, run.playbook.from);
    match prompt {
        Prompt::Machine(Question::Approve(wanted)) => {
            approval::approval(page, wanted, run);
            match wanted {
                Approval::Phase(Phase::RollbackControlPlane) => {
                    format!("Take the control plane of {cluster} back to {from}?")
                }
                Approval::Phase(phase) => format!("Go ahead with {phase} on {cluster}?"),
                Approval::Canary(_) => format!("Replace the remaining nodes of {cluster}?"),
                Approval::Plan(_) => format!("Apply this plan to {cluster}?"),
                Approval::Fargate => "Restart the workloads on Fargate, one at a time?".into(),
            }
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
            if run.playbook.journey.is_some() {
                let (to, place) = (run.playbook.to, hops::place(&run.playbook));
                page.line(
                    WARN,
                    format_args!("This undoes the hop from {from} to {to}{place}, and no other."),
                )
                .end();
            }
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
