//! Gets a run's questions answered: by the frontend, or by `ekslift approve` on any machine.

use ekslift_adapters::kube::ConfigMapPatch;
use ekslift_core::journal::{Approval, Event, Grant, OpenQuestion, Reason, Stop};
use ekslift_core::machine::{Prompt, Question};
use ekslift_model::RunId;
use ekslift_model::upgrade::Fix;
use ekslift_report::Page;

use crate::drive::Runner;
use crate::{Answer, Error, Session};

impl Runner<'_, '_> {
    pub(super) async fn ask(&mut self, question: &Question) -> Result<(), Error> {
        let prompt = Prompt::Machine(question);
        let Question::Approve(approval) = question else {
            let (consent, by) = match self.session.frontend.ask(&prompt, &self.run) {
                Answer::Pending => return self.await_answer(None).await,
                Answer::Yes(by) => (true, by),
                Answer::No | Answer::Nobody => (false, self.session.frontend.name()),
            };
            return self.record(Event::DeletionAnswered { consent, by });
        };
        let id = self.run.question_id(approval);
        let granted = self.lease_holder.as_mut().and_then(|holder| holder.take_grant(&id));
        let answer = granted.map_or_else(|| self.session.frontend.ask(&prompt, &self.run), Answer::Yes);
        if let Answer::Yes(by) = answer {
            return self.record(Event::Approved { approval: approval.clone(), by });
        }
        if answer != Answer::No && (self.session.stays || !self.run.playbook.ask.is_empty()) {
            self.share().await?;
        }
        let text = Page::text_of(|page| _ = ekslift_report::prompt(page, &prompt, &self.run));
        let open = OpenQuestion { id, approval: approval.clone(), text };
        match answer {
            // A halt was waiting in the cluster.
            _ if !self.run.is_going() => Ok(()),
            Answer::Pending => self.await_answer(Some(open)).await,
            Answer::Nobody if self.session.stays => self.await_answer(Some(open)).await,
            _ => self.record(Event::Stopping { stop: pause_for(approval, open) }),
        }
    }
}

fn pause_for(approval: &Approval, question: OpenQuestion) -> Stop {
    Stop { question: Some(Box::new(question)), ..Stop::new(Reason::Approval, approval.needed()) }
}

impl Session<'_> {
    /// Leaves the answer in the cluster, for whichever runner next comes to that question. A run that only this state
    /// directory knows goes into the cluster first.
    pub async fn approve(&mut self, run: &RunId, grant: &Grant) -> Result<(), Error> {
        if let Some(here) = self.last_run()?.filter(|here| here.id == *run) {
            let mut runner = Runner::new(self, here);
            runner.share().await?;
            runner.rest().await;
        }
        if self.observer.cluster_state().await?.open.is_none_or(|open| open.summary.id != *run) {
            let hint =
                "answer at its runner's terminal; " + Fix::ekslift("resume --wait") + " lets anyone answer";
            return Err(Error::bad_input(format!("the cluster does not hold run {run}"), hint));
        }
        let writer = self.writer.run_state(&self.observer.kubernetes().await?);
        Ok(writer.leave_request(ConfigMapPatch::default().approval(Some(grant))).await?)
    }
}
