//! `ekslift validate`

use serde_json::json;

use super::context::Globals;
use super::exit::{Exit, Outcome};
use crate::report::{GOOD, PLAIN};

pub fn run(globals: &Globals) -> Outcome {
    let loaded = globals.load_playbook()?;
    let playbook = &loaded.playbook;
    let (from, to) = (playbook.from, playbook.to);
    let way = match playbook.whole_way().hops() {
        _ if playbook.starts_anywhere => format!("to {to}"),
        1 => format!("from {from} to {to}"),
        hops => format!("from {from} to {to}, in {hops} hops"),
    };
    let document = json!({ "valid": true, "diagnostics": [] });
    globals.output.print(&document, |page| {
        let file = globals.playbook.display();
        page.put(GOOD, "valid").line(PLAIN, format_args!(": {file} takes {} {way}", playbook.cluster.name));
    });
    Ok(Exit::Done)
}
