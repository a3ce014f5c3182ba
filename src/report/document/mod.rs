//! What a report says. `html` and `markdown` only decide how it looks.

mod comparison;
mod decisions;
mod evidence;
mod findings;
pub mod gates;
mod incidents;
mod nodes;
mod outcome;
mod rehearsal;
mod table;
mod terraform;
pub mod timeline;

pub use nodes::{Life, Pool};
pub use table::{Cell, Table, Tone};

use std::rc::Rc;

use self::gates::Gate;
use self::timeline::Timeline;
use super::Dossier;
use crate::machine::{Event, HandoffEvent, Stop};

pub struct Document {
    /// `prod-1: 1.34 to 1.35`.
    pub title: String,
    pub ticket: Option<String>,
    pub simulated: bool,
    /// It foresees an upgrade, and records none.
    pub rehearsal: bool,
    pub outcome: Outcome,
    pub figures: Vec<Figure>,
    pub facts: Vec<(&'static str, Cell)>,
    pub sections: Vec<Section>,
    pub colophon: String,
}

pub struct Outcome {
    pub tone: Tone,
    pub word: &'static str,
    pub sentence: String,
    /// What the cluster's owner has to know now.
    pub notes: Vec<String>,
}

pub struct Figure {
    pub label: String,
    pub value: String,
    pub detail: String,
    pub tone: Tone,
}

impl Figure {
    fn new(label: &str, value: String, detail: String, tone: Tone) -> Self {
        Self { label: label.into(), value, detail, tone }
    }
}

pub struct Section {
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

impl Section {
    fn all_with_blocks(all: impl IntoIterator<Item = (&'static str, Vec<Block>)>) -> Vec<Self> {
        let filled = all.into_iter().filter(|(_, blocks)| !blocks.is_empty());
        filled.map(|(title, blocks)| Self { title, blocks }).collect()
    }
}

pub enum Block {
    Heading(String),
    Text(String),
    Table(Table),
    /// For looking things up. Only a screen has room for it.
    Appendix(String, Table),
    Timeline(Rc<Timeline>),
    Charts(Rc<Timeline>, Vec<Gate>),
}

impl Document {
    /// Completes "... of prod-1".
    pub fn subject(&self) -> &'static str {
        if self.rehearsal { "EKS upgrade rehearsal" } else { "EKS upgrade" }
    }

    pub fn of(dossier: &Dossier) -> Self {
        let status = &dossier.status;
        let (timeline, gates) = (Rc::new(Timeline::of(dossier)), gates::of(dossier));
        let figures = outcome::figures(dossier, &timeline, &gates);
        let sections = [
            ("Why it stopped", outcome::obstacles(dossier)),
            ("Outages", incidents::outages(dossier, &timeline)),
            ("Earlier halts", incidents::halts(dossier, &timeline)),
            ("Before and after", comparison::blocks(dossier, &timeline)),
            ("Timeline", timeline.blocks(dossier)),
            ("Gates", gates::blocks(gates, outcome::cause(dossier), &timeline)),
            ("Terraform", terraform::blocks(dossier, &timeline)),
            ("Findings", findings::blocks(dossier, &timeline)),
            ("Waivers", findings::waivers(dossier)),
            ("Approvals and decisions", decisions::blocks(dossier, &timeline)),
            ("Evidence", evidence::blocks(dossier, &timeline)),
        ];
        Self {
            title: format!("{}: {} to {}", status.cluster, status.from, status.to),
            ticket: status.ticket.clone(),
            simulated: dossier.simulated,
            rehearsal: false,
            outcome: outcome::of(dossier, &timeline),
            figures,
            facts: outcome::facts(dossier),
            sections: Section::all_with_blocks(sections),
            colophon: format!(
                "Made by ekslift {} from the run's journal. Times are in UTC.",
                env!("CARGO_PKG_VERSION")
            ),
        }
    }
}

/// The pause or halt that an event begins.
fn stop_in(event: &Event) -> Option<&Stop> {
    match event {
        Event::Stopping { stop } => Some(stop),
        Event::UpdateFailed { stop, .. } | Event::Handoff(HandoffEvent::Abandoned { stop, .. }) => {
            stop.as_ref()
        }
        _ => None,
    }
}
