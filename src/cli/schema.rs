//! `ekslift schema`

use super::exit::{Exit, Outcome};
use super::output;
use crate::playbook;

pub fn run() -> Outcome {
    output::Format::Json.print(&playbook::json_schema(), |_| ());
    Ok(Exit::Done)
}
