//! When each phase, update, wave and node began and ended.
use std::rc::Rc;
use std::time::Duration;

use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Event, Record, Wave, WaveResult};
use ekslift_core::status::State;
use ekslift_model::text::{all_of, count};
use ekslift_model::upgrade::Phase;
use jiff::Timestamp;

use super::{Block, Cell, Life, Pool, Table, Tone, nodes, stop_in};
use crate::Narrated;
use crate::narration::narrate;

/// A run's phases, EKS updates, waves, pauses and nodes over time, rebuilt from its journal.
pub struct Timeline {
    pub start: Timestamp,
    pub end: Timestamp,
    /// The phases in order, each followed by its updates and waves.
    pub stages: Vec<Stage>,
    /// The indexes in `stages` of the waves.
    pub waves: Vec<usize>,
    pub pauses: Vec<Pause>,
    pub pools: Vec<Pool>,
    /// False after a take-over, when the first nodes seen are not those that the run began with.
    pub saw_the_start: bool,
    pub log: Vec<Narrated>,
}

/// One bar of the timeline: a phase, an EKS update or a wave, with its times and result.
pub struct Stage {
    pub kind: StageKind,
    pub name: String,
    pub detail: String,
    pub from: Timestamp,
    pub to: Timestamp,
    pub soak_from: Option<Timestamp>,
    pub result: &'static str,
    pub tone: Tone,
}

/// The kind of a timeline's bar: a phase of the upgrade or rollback, an EKS update, or a wave of nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StageKind {
    Phase { undoes: bool },
    Update,
    Wave { number: usize },
}

/// A period in which the run did no work: it was stopped or closed, awaited approval, or had no runner.
pub struct Pause {
    pub from: Timestamp,
    pub to: Timestamp,
    pub why: &'static str,
}

impl Timeline {
    pub fn of(run_history: &RunHistory) -> Self {
        let (records, end) = (&run_history.records, run_history.status.updated_at);
        let stages = Stages::of(records, run_history.status.state, end);
        let is_wave = |index: &usize| matches!(stages[*index].kind, StageKind::Wave { .. });
        Self {
            start: records.first().map_or(end, |first| first.at),
            end,
            waves: (0..stages.len()).filter(is_wave).collect(),
            stages,
            pauses: pauses(records),
            log: narrate(run_history),
            pools: nodes::pools(records, run_history.status.to),
            saw_the_start: matches!(records.first().map(|first| &first.event), Some(Event::RunStarted(_))),
        }
    }

    pub fn lives(&self) -> impl Iterator<Item = &Life> {
        self.pools.iter().flat_map(|pool| &pool.lives)
    }

    pub fn idle(&self) -> Duration {
        self.idle_between(self.start, self.end)
    }

    /// The time between two moments, less the pauses.
    pub fn worked(&self, from: Timestamp, to: Timestamp) -> Duration {
        length(from, to).saturating_sub(self.idle_between(from, to))
    }

    fn idle_between(&self, from: Timestamp, to: Timestamp) -> Duration {
        self.pauses.iter().map(|pause| length(pause.from.max(from), pause.to.min(to))).sum()
    }

    /// Formats a time of day, with the date if the run spans more than one day.
    pub fn clock(&self, time: Timestamp) -> String {
        let day = |time: Timestamp| time.as_second().div_euclid(86_400);
        time.strftime(if day(self.start) == day(self.end) { "%T" } else { "%b %-d, %T" }).to_string()
    }

    pub(super) fn blocks(self: &Rc<Self>, run_history: &RunHistory) -> Vec<Block> {
        let mut blocks = vec![Block::Timeline(self.clone())];
        let (run, status) = (&run_history.run, &run_history.status);
        let ahead: Vec<_> = run
            .phases()
            .iter()
            .filter(|phase| !run.progress.is_done(**phase) && run.progress.phase() != Some(**phase))
            .collect();
        if !ahead.is_empty() {
            let lead = if status.state.is_open() { "Still to come" } else { "Never reached" };
            blocks.push(Block::Text(format!("{lead}: {}.", all_of(ahead))));
        }
        let time =
            |time: Option<Timestamp>| Cell::brief(time.map(|time| self.clock(time)).unwrap_or_default());
        let rows: Vec<_> =
            (self.pools.iter().flat_map(|pool| pool.lives.iter().map(move |life| (pool, life))))
                .map(|(pool, life)| {
                    [
                        Cell::code(&life.node.name),
                        Cell::text(&pool.name),
                        Cell::text(life.version()),
                        time(life.came),
                        Cell::text(life.released.map(|(wave, _)| wave.to_string()).unwrap_or_default()),
                        time(life.left),
                    ]
                })
                .collect();
        if !rows.is_empty() {
            let title = format!("Every node ({})", rows.len());
            let columns = &["Node", "Pool", "Version", "Came", "Wave", "Gone by"];
            blocks.push(Block::Appendix(title, Table::new(columns, rows)));
        }
        let told = self.log.iter().filter(|line| !line.event.ends_with("-advanced"));
        let rows: Vec<_> = told
            .map(|line| {
                [time(Some(line.time)), Cell::brief(line.event).tone(Tone::Quiet), Cell::text(&line.message)]
            })
            .collect();
        let title = format!("Every event ({})", rows.len());
        blocks.push(Block::Appendix(title, Table::new(&["Time", "Event", ""], rows)));
        blocks
    }
}

/// Zero if `to` comes first.
pub fn length(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

fn pauses(records: &[Record]) -> Vec<Pause> {
    let Some(mut last_action) = records.first() else { return Vec::new() };
    let (mut pauses, mut halted) = (Vec::<Pause>::new(), false);
    for (before, record) in records.iter().zip(&records[1..]) {
        let pause = match (&last_action.event, &record.event) {
            // A runner still records nodes and gate samples while it waits for approval, so these do not end a pause.
            (_, Event::NodesChanged(_) | Event::Sampled { .. }) => continue,
            (Event::Stopped { .. }, _) => Some((last_action.at, if halted { "halted" } else { "paused" })),
            (Event::Closed { .. }, _) => Some((last_action.at, "closed")),
            (_, Event::Approved { .. } | Event::DeletionAnswered { .. }) => {
                Some((last_action.at, "waiting for approval"))
            }
            (_, Event::RunResumed { .. } | Event::TakenOver(_) | Event::RollbackStarted { .. })
            | (_, Event::Closing { by: Some(_), .. }) => Some((before.at, "no runner")),
            _ => None,
        };
        let lasted = |(from, _): &(Timestamp, _)| length(*from, record.at).as_secs() > 0;
        pauses.extend(pause.filter(lasted).map(|(from, why)| Pause { from, to: record.at, why }));
        if let Some(stop) = stop_in(&record.event) {
            halted = stop.reason.is_halt();
        }
        last_action = record;
    }
    pauses
}

#[derive(Default)]
struct Stages {
    all: Vec<Stage>,
    /// The indexes in `all` of the stages that have not ended.
    open: Vec<usize>,
    /// When the run stopped, and whether that was a halt. Cleared when the run resumes.
    stopped: Option<(Timestamp, bool)>,
}

impl Stages {
    fn of(records: &[Record], state: State, end: Timestamp) -> Vec<Stage> {
        let mut stages = Self::default();
        records.iter().for_each(|record| stages.take(record));
        if state == State::Running {
            stages.end(|_| true, end, "under way", Tone::Plain);
        }
        stages.cut_short(end);
        stages.all
    }

    fn take(&mut self, Record { at, event }: &Record) {
        let at = *at;
        if let Some(stop) = stop_in(event) {
            self.stopped = Some((at, stop.reason.is_halt()));
        }
        let is_wave = |kind| matches!(kind, StageKind::Wave { .. });
        let is_update = |kind| kind == StageKind::Update;
        match event {
            Event::PhaseStarted { phase } => {
                let kind = StageKind::Phase { undoes: !Phase::UPGRADE.contains(phase) };
                self.begin(kind, phase.to_string(), String::new(), at)
            }
            Event::PhaseCompleted { skipped: true, .. } => {
                self.end(|_| true, at, "nothing to do", Tone::Quiet)
            }
            Event::PhaseCompleted { .. } => self.end(|_| true, at, "done", Tone::Good),
            Event::BakeStarted => {
                self.begin(StageKind::Phase { undoes: false }, "bake".into(), String::new(), at)
            }
            Event::BakeEnded => self.end(|_| true, at, "passed", Tone::Good),
            Event::UpdateAccepted { change, .. } => {
                let name = change.subject().trim_start_matches("the ").into();
                self.end(is_update, at, "unfinished", Tone::Warn);
                self.begin(StageKind::Update, name, format!("to {}", change.versions().1), at)
            }
            Event::UpdateSucceeded { .. } => self.end(is_update, at, "done", Tone::Good),
            Event::UpdateFailed { .. } => self.end(is_update, at, "failed", Tone::Bad),
            Event::WaveReleased { wave: Wave { number, pool, canary, nodes, .. }, .. } => {
                let size = if canary.is_some() { "canary".into() } else { count(nodes.len(), "node") };
                self.end(is_wave, at, "unfinished", Tone::Warn);
                self.begin(
                    StageKind::Wave { number: *number },
                    format!("wave {number}"),
                    format!("{size}, {pool}"),
                    at,
                )
            }
            Event::SoakStarted => {
                if let Some(&index) = self.open.last() {
                    self.all[index].soak_from = Some(at);
                }
            }
            Event::SoakBroken { .. } => self.open.iter().for_each(|&index| self.all[index].soak_from = None),
            Event::WaveEnded { result, .. } => match result {
                // A rollback's waves have no gate to pass.
                WaveResult::Passed if self.is_undoing() => self.end(is_wave, at, "done", Tone::Good),
                WaveResult::Passed => self.end(is_wave, at, "passed", Tone::Good),
                WaveResult::NothingLaunched => self.end(is_wave, at, "launched none", Tone::Quiet),
                WaveResult::NothingMoved => self.end(is_wave, at, "moved none", Tone::Warn),
            },
            Event::RunResumed { .. } => self.stopped = None,
            Event::RollbackStarted { .. } | Event::TakenOver(_) | Event::Closing { .. } => self.cut_short(at),
            _ => {}
        }
    }

    fn is_undoing(&self) -> bool {
        self.open.iter().any(|&index| self.all[index].kind == StageKind::Phase { undoes: true })
    }

    fn begin(&mut self, kind: StageKind, name: String, detail: String, at: Timestamp) {
        self.open.push(self.all.len());
        self.all.push(Stage {
            kind,
            name,
            detail,
            from: at,
            to: at,
            soak_from: None,
            result: "",
            tone: Tone::Plain,
        });
    }

    fn end(&mut self, ends: impl Fn(StageKind) -> bool, at: Timestamp, result: &'static str, tone: Tone) {
        self.open.retain(|&index| {
            let stage = &mut self.all[index];
            if ends(stage.kind) {
                (stage.to, stage.result, stage.tone) = (at.max(stage.from), result, tone);
            }
            !ends(stage.kind)
        });
    }

    fn cut_short(&mut self, at: Timestamp) {
        match self.stopped.take() {
            Some((at, true)) => self.end(|_| true, at, "halted", Tone::Bad),
            Some((at, false)) => self.end(|_| true, at, "paused", Tone::Warn),
            None => self.end(|_| true, at, "unfinished", Tone::Warn),
        }
    }
}
