//! Whoever is running the command: told what happens, and asked before anything changes.

use super::Status;
use crate::machine::{Question, Record, Run};
use crate::model::Scope;
use crate::plan::Plan;

pub enum Prompt<'a> {
    Machine(&'a Question),
    ClearHalt,
    Rollback(Scope, &'a Plan),
    /// With what Karpenter and EKS will do once the run is closed.
    Abort(&'a [String]),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// With who or what agreed.
    Yes(String),
    /// Declined, or there is nobody to ask.
    No,
    /// The runner keeps the fence whole meanwhile, and asks again.
    Pending,
}

pub trait Operator {
    fn name(&self) -> String;
    /// `run` already includes the record.
    fn recorded(&mut self, record: &Record, run: &Run);
    /// After each record.
    fn moved(&mut self, _: &Status) {}
    fn waiting(&mut self, status: &Status);
    /// Never blocks.
    fn ask(&mut self, prompt: &Prompt, run: &Run) -> Answer;
    /// Whether a pending question has been answered since.
    fn has_answered(&self) -> bool;
}
