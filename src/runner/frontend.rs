//! The interface through which a run reports its progress, and asks before it changes anything.
use ekslift_core::journal::Record;
use ekslift_core::machine::{Prompt, Run};
use ekslift_core::status::Status;

/// The operator's reply to a prompt.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// With who or what agreed.
    Yes(String),
    No,
    /// There is nobody here to ask.
    Nobody,
    /// No answer yet. The runner maintains the fence meanwhile, and asks again.
    Pending,
}

/// The user interface of a run: it is told what happens, and answers prompts.
pub trait Frontend {
    fn name(&self) -> String;
    /// `run` already includes the record.
    fn recorded(&mut self, record: &Record, run: &Run);
    /// Called with the new status after each record.
    fn moved(&mut self, _: &Status) {}
    /// Something that the operator should know, and that is no event of the run.
    fn note(&mut self, _: &str) {}
    fn waiting(&mut self, status: &Status);
    /// Never blocks.
    fn ask(&mut self, prompt: &Prompt, run: &Run) -> Answer;
    /// Whether a pending question has been answered since.
    fn has_answered(&self) -> bool;
}
