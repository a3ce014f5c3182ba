//! `ekslift schema`

use super::exit::Outcome;
use super::output;
use crate::Exit;

pub fn run() -> Outcome {
    output::Format::Json.print(&ekslift_playbook::json_schema(), |_| ());
    Ok(Exit::Done)
}
