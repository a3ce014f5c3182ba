//! The cluster before the run, beside the cluster as the run last saw it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::timeline::Timeline;
use super::{Block, Cell, Dossier, Life, Table, Tone};
use crate::machine::Event;
use crate::model::*;
use crate::report::dossier::Kept;
use crate::runner::State;

/// The parts of the evidence that are compared. Its other fields are free to change.
#[derive(Deserialize)]
struct Versioned {
    version: String,
}

#[derive(Deserialize)]
struct ClassSeen {
    selector: ImageSelector,
}

#[derive(Deserialize)]
struct ClaimSeen {
    class: ClassName,
    image: Option<AmiId>,
}

#[derive(Deserialize)]
struct Health {
    workloads: BTreeMap<WorkloadRef, Vitals>,
    unready_nodes: BTreeSet<NodeName>,
    pending_pods: usize,
}

type Row = [Cell; 4];

pub fn blocks(dossier: &Dossier, timeline: &Timeline) -> Vec<Block> {
    let Some(baseline) = &dossier.run.recorded.baseline else {
        return vec![Block::Text("The run never got past preflight, so there is nothing to compare.".into())];
    };
    let rows = [versions(dossier, baseline), nodes(timeline), images(dossier), health(dossier, baseline)];
    let columns = if dossier.status.state.is_open() {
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
        matches!(dossier.status.state, State::Done | State::RolledBack | State::Halted | State::Aborted);
    if let Some((kept, _)) = last::<Health>(dossier, "health.json").filter(|_| !is_fresh) {
        let when = timeline.clock(kept.at);
        blocks.push(Block::Text(format!("Images and health are as at the last checkpoint, {when}.")));
    }
    blocks
}

fn row(kind: &str, name: Cell, before: Cell, after: Cell) -> Row {
    [Cell::brief(kind).tone(Tone::Quiet), name, before, after]
}

/// What has not changed steps back, so that what has stands out.
fn change(kind: &str, name: Cell, before: Option<Cell>, after: Option<Cell>) -> Row {
    let before = before.unwrap_or_else(|| Cell::quiet("not recorded"));
    let after = match after {
        Some(after) if (&after.text, &after.note) == (&before.text, &before.note) => Cell::quiet("unchanged"),
        Some(after) => after,
        None => Cell::quiet("not recorded"),
    };
    row(kind, name, before, after)
}

fn first<T: DeserializeOwned>(dossier: &Dossier, file: &str) -> Option<T> {
    let (kept, content) = dossier.copies(file).next()?;
    kept.place().0.ends_with(Phase::Preflight.as_str()).then_some(content)
}

/// Only from the last checkpoint: an older copy would pass for the outcome.
fn last<'a, T: DeserializeOwned>(dossier: &'a Dossier, file: &'a str) -> Option<(&'a Kept, T)> {
    let is_look =
        |kept: &&Kept| ["cluster.json", "the-rest"].iter().any(|name| kept.place().1.starts_with(name));
    let checkpoint = dossier.evidence.iter().rfind(is_look)?.place().0;
    dossier.copies(file).next_back().filter(|(kept, _)| kept.place().0 == checkpoint)
}

fn versions(dossier: &Dossier, baseline: &Baseline) -> Vec<Row> {
    let mut control_plane = last::<Versioned>(dossier, "cluster.json").map(|(_, seen)| seen.version);
    let looked = last::<BTreeMap<AddonName, Versioned>>(dossier, "addons.json");
    let looked_at = looked.as_ref().map(|(kept, _)| kept.at);
    let mut addons = looked.map(|(_, addons)| addons).unwrap_or_default();
    for record in dossier.records.iter().filter(|record| Some(record.at) > looked_at) {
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
    let before = first::<Versioned>(dossier, "cluster.json");
    let before = before.map_or_else(|| dossier.status.from.to_string(), |seen| seen.version);
    let name = Cell::code(&dossier.status.cluster);
    let mut rows =
        vec![change("Control plane", name, Some(Cell::code(before)), control_plane.map(Cell::code))];
    rows.extend(baseline.addons.iter().map(|(name, addon)| {
        let after = addons.get(name).map(|seen| Cell::code(&seen.version));
        change("Add-ons", Cell::code(name), Some(Cell::code(&addon.version)), after)
    }));
    rows
}

fn nodes(timeline: &Timeline) -> Vec<Row> {
    let census = |lives: &[Life], counts: fn(&Life) -> bool| {
        let tally = tally(lives.iter().filter(|life| counts(life)).map(Life::version));
        let parts = all_of(tally.iter().map(|(version, nodes)| format!("{nodes} on {version}")));
        Cell::text(if parts.is_empty() { "none".into() } else { parts })
    };
    let compare = |pool: &super::Pool| {
        let name = Cell::code(&pool.name).note(Some(pool.kind));
        let before = timeline.saw_the_start.then(|| census(&pool.lives, |life| life.came.is_none()));
        let after = census(&pool.lives, |life| life.left.is_none());
        let retired = pool.lives.iter().filter(|life| life.left.is_some()).count();
        match before {
            // The same figures can stand for other nodes.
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

fn images(dossier: &Dossier) -> Vec<Row> {
    type Claims = BTreeMap<ClaimName, ClaimSeen>;
    type Classes = BTreeMap<ClassName, ClassSeen>;
    let cell = |class: &ClassName, selector: &ImageSelector, claims: Option<&Claims>| {
        let of_class = claims.into_iter().flat_map(Claims::values).filter(|claim| claim.class == *class);
        let in_use = tally(of_class.filter_map(|claim| claim.image.as_ref()));
        Cell::code(selector)
            .note(Some(some_of(in_use.iter().map(|(image, nodes)| format!("{nodes} on {image}")))))
    };
    let old = (first::<Classes>(dossier, "nodeclasses.json"), first::<Claims>(dossier, "nodeclaims.json"));
    let classes =
        last::<Classes>(dossier, "nodeclasses.json").map(|(_, classes)| classes).unwrap_or_default();
    let claims = last::<Claims>(dossier, "nodeclaims.json").map(|(_, claims)| claims);
    let compare = |(name, recorded): (&ClassName, &OldImages)| {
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
    dossier.run.recorded.old_images.iter().map(compare).collect()
}

fn health(dossier: &Dossier, baseline: &Baseline) -> Vec<Row> {
    /// What is short, and how to say it.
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
        (Health { workloads, unready_nodes, pending_pods }, last::<Health>(dossier, "health.json"));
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
