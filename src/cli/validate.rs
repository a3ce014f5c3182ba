//! `ekslift validate`

use serde_json::json;

use super::context::Globals;
use super::exit::{Exit, Outcome};
use crate::report::{GOOD, PLAIN};

pub fn run(globals: &Globals) -> Outcome {
    let loaded = globals.load_playbook()?;
    let playbook = &loaded.playbook;
    let document = json!({ "valid": true, "diagnostics": [] });
    globals.output.print(&document, |page| {
        let file = globals.playbook.display();
        page.put(GOOD, "valid").line(
            PLAIN,
            format_args!(
                ": {file} takes {} from {} to {}",
                playbook.cluster.name, playbook.from, playbook.to
            ),
        );
    });
    Ok(Exit::Done)
}
