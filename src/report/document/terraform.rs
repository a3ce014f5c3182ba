//! What Terraform was asked to do, and what the run leaves its code's owner to do.

use super::timeline::Timeline;
use super::{Block, Cell, Dossier, Table, Tone};
use crate::machine::{Event, HandoffEvent};
use crate::model::count;

pub fn blocks(dossier: &Dossier, timeline: &Timeline) -> Vec<Block> {
    let status = &dossier.status;
    let files = status.files_to_commit.iter().map(|file| [Cell::code(file.display())]);
    let values = status.values_to_change.iter().map(|it| [Cell::code(it.object()), Cell::text(it)]);
    let tables = [
        plans(dossier, timeline),
        Table::new(&["Edited, and to be committed"], files),
        Table::new(&["Changed outside Terraform", "To do in its code"], values),
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).map(Block::Table).collect()
}

pub fn notes(dossier: &Dossier) -> impl Iterator<Item = String> {
    let (files, values) = (dossier.status.files_to_commit.len(), dossier.status.values_to_change.len());
    let files = (files > 0)
        .then(|| format!("Before anyone else applies Terraform, commit {}.", count(files, "edited file")));
    let values = (values > 0).then(|| {
        format!("Terraform's next apply would undo this, until its code has {}.", count(values, "new value"))
    });
    files.into_iter().chain(values)
}

fn plans(dossier: &Dossier, timeline: &Timeline) -> Table {
    let mut rows: Vec<[Cell; 3]> = Vec::new();
    let (mut subject, mut is_open) = (String::new(), false);
    for record in &dossier.records {
        let Event::Handoff(event) = &record.event else { continue };
        let time = Cell::brief(timeline.clock(record.at));
        let (result, tone) = match event {
            HandoffEvent::EditIntended { change, .. } => {
                (subject, is_open) = (format!("{} to {}", change.subject(), change.goal()), false);
                continue;
            }
            HandoffEvent::Planned { summary, .. } => {
                rows.push([time, Cell::default(), Cell::text(&subject).note(Some(summary.join("; ")))]);
                is_open = true;
                ("planned", Tone::Plain)
            }
            HandoffEvent::Abandoned { stop: Some(stop), .. } if !is_open => {
                let what = Cell::text(&subject).note(Some(&stop.message));
                rows.push([time, Cell::brief("not applied").tone(Tone::Bad), what]);
                continue;
            }
            HandoffEvent::Checked { findings, .. } => {
                let is_empty = !findings.iter().any(|it| it.holds_run() || it.waiver.is_some());
                let (result, tone) = if is_empty { ("empty", Tone::Good) } else { ("not clean", Tone::Warn) };
                rows.push([time, Cell::brief(result).tone(tone), Cell::text("the final plan")]);
                is_open = false;
                continue;
            }
            HandoffEvent::ApplyIntended { .. } => ("applying", Tone::Warn),
            HandoffEvent::Applied { trouble: None, .. } => ("applied", Tone::Good),
            HandoffEvent::Applied { .. } => ("ended badly", Tone::Bad),
            HandoffEvent::Abandoned { .. } => ("not applied", Tone::Warn),
            _ => continue,
        };
        if let Some([_, cell, _]) = rows.last_mut().filter(|_| is_open) {
            *cell = Cell::brief(result).tone(tone);
        }
        is_open &= matches!(event, HandoffEvent::Planned { .. } | HandoffEvent::ApplyIntended { .. });
    }
    Table::new(&["Planned", "Result", "Change"], rows)
}
