//! The report's "Before and after" section: versions, nodes, AMIs and health.

use std::collections::{BTreeMap, BTreeSet};

use ekslift_core::history::{Kept, RunHistory};
use ekslift_core::journal::{Baseline, Event, WorkloadBaseline};
use ekslift_core::status::State;
use ekslift_model::aws::AmiSelector;
use ekslift_model::k8s::WorkloadRef;
use ekslift_model::text::{all_of, some_of};
use ekslift_model::upgrade::{EksChange, OldAmis, Phase};
use ekslift_model::{AddonName, AmiId, NodeClaimName, NodeClassName, NodeName};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Block, Cell, Life, Pool, Table, Tone};
use crate::Timeline;

/// The version in a cluster's or an add-on's evidence. This type and the next three read only the fields that are
/// compared, so other fields are free to change.
#[derive(Deserialize)]
struct Versioned {
    version: String,
}

#[derive(Deserialize)]
struct NodeClassEvidence {
    selector: AmiSelector,
}

#[derive(Deserialize)]
struct NodeClaimEvidence {
    class: NodeClassName,
    image: Option<AmiId>,
}

#[derive(Deserialize)]
struct Health {
    workloads: BTreeMap<WorkloadRef, WorkloadBaseline>,
    unready_nodes: BTreeSet<NodeName>,
    pending_pods: usize,
}

type Row = [Cell; 4];

pub fn blocks(run_history: &RunHistory, timeline: &Timeline) -> Vec<Block> {
    let Some(baseline) = &run_history.run.recorded.baseline else {
        return vec![Block::Text("The run never got past preflight, so there is nothing to compare.".into())];
    };
    let rows =
        [versions(run_history, baseline), nodes(timeline), amis(run_history), health(run_history, baseline)];
    let columns = if run_history.status.state.is_open() {
        &["", "", "Before", "Now"]
    } else {
        &["", "", "Before", "After"]
    };
    let mut rows = rows.concat();
    // Each kind is named once, beside its first row.
    let mut kind = String::new();
    for [first, ..] in &mut rows {
        if std::mem::replace(&mut kind, first.text.clone()) == first.text {
            first.text.clear();
        }
    }
    let mut blocks = vec![Block::Table(Table::new(columns, rows))];
    let is_fresh =
        matches!(run_history.status.state, State::Done | State::RolledBack | State::Halted | State::Aborted);
    if !is_fresh && let Some((kept, _)) = last::<Health>(run_history, "health.json") {
        let when = timeline.clock(kept.at);
        blocks.push(Block::Text(format!("Images and health are as at the last checkpoint, {when}.")));
    }
    blocks
}

fn row(kind: &str, name: Cell, before: Cell, after: Cell) -> Row {
    [Cell::brief(kind).tone(Tone::Quiet), name, before, after]
}

/// A row that dims an unchanged value, so that the changed values stand out.
fn change(kind: &str, name: Cell, before: Option<Cell>, after: Option<Cell>) -> Row {
    let before = before.unwrap_or_else(|| Cell::quiet("not recorded"));
    let after = match after {
        Some(after) if (&after.text, &after.note) == (&before.text, &before.note) => Cell::quiet("unchanged"),
        Some(after) => after,
        None => Cell::quiet("not recorded"),
    };
    row(kind, name, before, after)
}

fn first<T: DeserializeOwned>(run_history: &RunHistory, file: &str) -> Option<T> {
    let (kept, content) = run_history.copies(file).next()?;
    kept.place().0.ends_with(Phase::Preflight.into_str()).then_some(content)
}

/// The copy of `file` from the last checkpoint only: an older copy would be mistaken for the final state.
fn last<'a, T: DeserializeOwned>(run_history: &'a RunHistory, file: &'a str) -> Option<(&'a Kept, T)> {
    let is_look =
        |kept: &&Kept| ["cluster.json", "the-rest"].iter().any(|name| kept.place().1.starts_with(name));
    let checkpoint = run_history.evidence.iter().rfind(is_look)?.place().0;
    run_history.copies(file).next_back().filter(|(kept, _)| kept.place().0 == checkpoint)
}

fn versions(run_history: &RunHistory, baseline: &Baseline) -> Vec<Row> {
    let mut control_plane = last::<Versioned>(run_history, "cluster.json").map(|(_, seen)| seen.version);
    let looked = last::<BTreeMap<AddonName, Versioned>>(run_history, "addons.json");
    let looked_at = looked.as_ref().map(|(kept, _)| kept.at);
    let mut addons = looked.map(|(_, addons)| addons).unwrap_or_default();
    for record in run_history.records.iter().filter(|record| Some(record.at) > looked_at) {
        match &record.event {
            Event::UpdateSucceeded { change: EksChange::ControlPlane { to, .. } } => {
                control_plane = Some(to.to_string())
            }
            Event::UpdateSucceeded { change: EksChange::Addon { name, to, .. } } => {
                addons.insert(name.clone(), Versioned { version: to.to_string() });
            }
            _ => {}
        }
    }
    let before = first::<Versioned>(run_history, "cluster.json");
    let before = before.map_or_else(|| run_history.status.from.to_string(), |seen| seen.version);
    let name = Cell::code(&run_history.status.cluster);
    let mut rows =
        vec![change("Control plane", name, Some(Cell::code(before)), control_plane.map(Cell::code))];
    rows.extend(baseline.addons.iter().map(|(name, addon)| {
        let after = addons.get(name).map(|seen| Cell::code(&seen.version));
        change("Add-ons", Cell::code(name), Some(Cell::code(&addon.version)), after)
    }));
    rows
}

fn nodes(timeline: &Timeline) -> Vec<Row> {
    let by_version = |lives: &[Life], counts: fn(&Life) -> bool| {
        let tally = tally(lives.iter().filter(|life| counts(life)).map(Life::version));
        let parts = all_of(tally.iter().map(|(version, nodes)| format!("{nodes} on {version}")));
        Cell::text(if parts.is_empty() { "none".into() } else { parts })
    };
    let compare = |pool: &Pool| {
        let name = Cell::code(&pool.name).note(Some(pool.kind));
        let before = timeline.saw_the_start.then(|| by_version(&pool.lives, |life| life.came.is_none()));
        let after = by_version(&pool.lives, |life| life.left.is_none());
        let retired = pool.lives.iter().filter(|life| life.left.is_some()).count();
        match before {
            // Never say "unchanged" once nodes were replaced, even if the counts are the same.
            Some(before) if retired > 0 => {
                row("Nodes", name, before, after.note(Some(format!("{retired} retired"))))
            }
            before => change("Nodes", name, before, Some(after)),
        }
    };
    timeline.pools.iter().map(compare).collect()
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut tally = BTreeMap::new();
    items.for_each(|item| *tally.entry(item).or_default() += 1);
    tally
}

fn amis(run_history: &RunHistory) -> Vec<Row> {
    type NodeClaims = BTreeMap<NodeClaimName, NodeClaimEvidence>;
    type NodeClasses = BTreeMap<NodeClassName, NodeClassEvidence>;
    let cell = |class: &NodeClassName, selector: &AmiSelector, claims: Option<&NodeClaims>| {
        let of_class = claims.into_iter().flat_map(NodeClaims::values).filter(|claim| claim.class == *class);
        let in_use = tally(of_class.filter_map(|claim| claim.image.as_ref()));
        Cell::code(selector)
            .note(Some(some_of(in_use.iter().map(|(ami, nodes)| format!("{nodes} on {ami}")))))
    };
    let old = (
        first::<NodeClasses>(run_history, "nodeclasses.json"),
        first::<NodeClaims>(run_history, "nodeclaims.json"),
    );
    let classes =
        last::<NodeClasses>(run_history, "nodeclasses.json").map(|(_, classes)| classes).unwrap_or_default();
    let claims = last::<NodeClaims>(run_history, "nodeclaims.json").map(|(_, claims)| claims);
    let compare = |(name, recorded): (&NodeClassName, &OldAmis)| {
        let selector =
            old.0.as_ref().and_then(|old| old.get(name)).map_or(&recorded.selector, |old| &old.selector);
        let after = classes.get(name).map(|class| cell(name, &class.selector, claims.as_ref()));
        change(
            "Images",
            Cell::code(name).note(Some("node class")),
            Some(cell(name, selector, old.1.as_ref())),
            after,
        )
    };
    run_history.run.recorded.old_images.iter().map(compare).collect()
}

fn health(run_history: &RunHistory, baseline: &Baseline) -> Vec<Row> {
    /// Returns the number of unhealthy objects, and the text to show.
    type Measure = fn(&Health) -> (usize, String);
    const MEASURES: [(&str, Measure); 3] = [
        ("Workloads fully Ready", |health| {
            let all = health.workloads.len();
            let short = health.workloads.values().filter(|vitals| vitals.ready < vitals.desired).count();
            (short, format!("{} of {all}", all - short))
        }),
        ("Pods stuck Pending", |health| (health.pending_pods, health.pending_pods.to_string())),
        ("Nodes not Ready", |health| (health.unready_nodes.len(), health.unready_nodes.len().to_string())),
    ];
    let Baseline { workloads, unready_nodes, pending_pods, .. } = baseline.clone();
    let (before, after) =
        (Health { workloads, unready_nodes, pending_pods }, last::<Health>(run_history, "health.json"));
    let compare = |(name, measure): (&str, Measure)| {
        let (was_short, before) = measure(&before);
        let after = match after.as_ref().map(|(_, after)| measure(after)) {
            Some((short, text)) => {
                Cell::text(text).tone(if short > was_short { Tone::Bad } else { Tone::Plain })
            }
            None => Cell::quiet("not recorded"),
        };
        row("Health", Cell::text(name), Cell::text(before), after)
    };
    // A run that was taken over from an abridged summary has no count of workloads.
    MEASURES.into_iter().skip(usize::from(baseline.workloads.is_empty())).map(compare).collect()
}
