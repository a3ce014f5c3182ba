//! The report's "Evidence" section: the files saved at each checkpoint, and the hashes that tie the report to them.

use ekslift_core::history::{Kept, RunHistory};
use ekslift_model::text::{all_of, count, size};

use super::{Block, Cell, Table, Tone};
use crate::Timeline;

pub fn blocks(run_history: &RunHistory, timeline: &Timeline) -> Vec<Block> {
    let mut blocks = Vec::new();
    if let Some(head) = run_history.head {
        let records = count(run_history.records.len(), "record");
        let row = [Cell::brief(records), Cell::code(head)];
        blocks.push(Block::Table(Table::new(
            &["Journal", "SHA-256 of the last, which covers all before it"],
            [row],
        )));
    }
    if run_history.evidence.is_empty() {
        blocks.push(Block::Text("The run has reached no checkpoint, so it has kept no files.".into()));
        return blocks;
    }
    let checkpoints = run_history.evidence.chunk_by(|one, other| one.place().0 == other.place().0);
    let checkpoint = |files: &[Kept]| {
        let first = files.first()?;
        let names = |wanted: &dyn Fn(&Kept) -> bool| {
            all_of(
                files
                    .iter()
                    .filter(|kept| wanted(kept))
                    .map(|kept| kept.place().1.trim_end_matches(".error.txt")),
            )
        };
        let unread = names(&|kept| kept.item.name.ends_with(".error.txt"));
        let lost = names(&|kept| run_history.content(kept).is_none());
        let gaps = [("could not be read", unread), ("lost since", lost)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty());
        let gaps = gaps.map(|(what, names)| format!("{what}: {names}")).collect::<Vec<_>>().join("; ");
        let bytes = files.iter().map(|kept| kept.item.bytes as u64).fold(0, u64::saturating_add);
        let tone = if gaps.is_empty() { Tone::Plain } else { Tone::Warn };
        Some([
            Cell::code(first.place().0),
            Cell::brief(timeline.clock(first.at)),
            Cell::text(count(files.len(), "file")).tone(tone).note(Some(gaps)),
            Cell::brief(size(bytes)),
        ])
    };
    blocks.push(Block::Table(Table::new(
        &["Checkpoint", "Time", "Kept", "Size"],
        checkpoints.filter_map(checkpoint),
    )));
    let file = |Kept { item, .. }: &Kept| {
        [
            Cell::code(&item.name),
            Cell::brief(size(item.bytes as u64)),
            Cell::code(item.digest).tone(Tone::Quiet),
        ]
    };
    let files = Table::new(&["File", "Size", "SHA-256"], run_history.evidence.iter().map(file));
    blocks.push(Block::Appendix(format!("Every file ({})", run_history.evidence.len()), files));
    blocks
}
