//! Samples the gates beside the loop, each at its own pace, and keeps the samples until the journal takes them.

use std::sync::Arc;
use std::time::Duration;

use ekslift_core::journal::{Baseline, Recorded};
use ekslift_core::ledger::{LedgerCheck, LedgerInputs};
use ekslift_core::machine::{Symptoms, Tally};
use ekslift_model::clock::Clock;
use ekslift_model::upgrade::{GateState, GateVerdict, Reading, SampleFreshness, Series};
use ekslift_model::{Observation, Query, ReadError, ReadResult};
use ekslift_playbook::{BuiltIn, GateSettings, Probe, Timing};
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::Observer;
use crate::abort_on_drop::AbortOnDrop;
use crate::gate_readings::{Gauge, ReadingOptions};

/// The default interval between a gate's samples, in polls.
const POLLS_A_SAMPLE: u32 = 6;
/// How long samples with an unchanged verdict are batched, since each journal record costs a disk sync.
const BATCH: Duration = Duration::from_mins(5);

/// The scheduler of gate readings, with each gate's state and the samples not yet journaled.
pub struct GateSampler {
    gates: Vec<SampledGate>,
    symptoms: Symptoms,
    timing: Timing,
    clock: Clock,
    /// Set for a one-off command such as `check`: the pause between samples, and the options for each reading.
    hurry: Option<(Duration, ReadingOptions)>,
    /// The API server did not answer when it was last asked.
    is_cut_off: bool,
    unrecorded: Vec<Series>,
    record_by: Option<Duration>,
}

struct SampledGate {
    tally: Tally,
    due: Duration,
    gauge: Option<Arc<Mutex<Gauge>>>,
    reading: Option<Pending>,
}

struct Pending {
    task: AbortOnDrop<Reading>,
    /// The reading began after the run asked for a fresh sample.
    answers: bool,
}

impl SampledGate {
    /// The built-in gate that this is, if it is computed from objects that the loop watches anyway.
    fn symptom(&self) -> Option<BuiltIn> {
        match self.tally.settings.probe {
            Probe::BuiltIn(gate) if gate != BuiltIn::ApiLatency => Some(gate),
            _ => None,
        }
    }
}

impl GateSampler {
    pub fn new<'a>(gates: impl IntoIterator<Item = &'a GateSettings>, timing: Timing, clock: Clock) -> Self {
        let watched =
            |gate| SampledGate { tally: Tally::new(gate), due: Duration::ZERO, gauge: None, reading: None };
        Self {
            gates: gates.into_iter().map(watched).collect(),
            symptoms: Symptoms::default(),
            timing,
            clock,
            hurry: None,
            is_cut_off: false,
            unrecorded: Vec::new(),
            record_by: None,
        }
    }

    pub fn gate_states(&self) -> Vec<GateState> {
        self.gates.iter().map(|gate| gate.tally.state.clone()).collect()
    }

    /// Asks for a fresh sample of every gate. A reading that is already under way does not count as fresh.
    pub fn ask(&mut self) {
        for gate in &mut self.gates {
            (gate.tally.state.currency, gate.due) = (SampleFreshness::Awaited, Duration::ZERO);
            gate.reading.iter_mut().for_each(|pending| pending.answers = false);
        }
    }

    /// Marks every sample as no longer fresh. The run has moved on, so its next step needs new samples.
    pub fn lapse(&mut self) {
        self.gates.iter_mut().for_each(|gate| gate.tally.state.currency = SampleFreshness::Routine);
    }

    /// Drops the readings under way, which kills any gate's command.
    pub fn rest(&mut self) {
        for gate in &mut self.gates {
            (gate.reading, gate.due) = (None, Duration::ZERO);
        }
    }

    /// Collects finished readings, and starts those that are due. `true` if the loop should decide again.
    pub async fn poll(&mut self, observer: &Observer, baseline: Option<&Baseline>) -> bool {
        let mut matters = false;
        for index in 0..self.gates.len() {
            if self.gates[index].reading.as_ref().is_some_and(|pending| pending.task.is_finished()) {
                matters |= self.collect(index, baseline).await;
            }
            let gate = &self.gates[index];
            if gate.reading.is_none() && gate.due <= self.clock.elapsed() && gate.symptom().is_none() {
                self.begin(index, observer, baseline);
            }
        }
        matters
    }

    /// Waits for the readings that the run depends on.
    pub async fn catch_up(&mut self, baseline: Option<&Baseline>) {
        for index in 0..self.gates.len() {
            if !self.gates[index].tally.settings.observe_only {
                self.collect(index, baseline).await;
            }
        }
    }

    fn begin(&mut self, index: usize, observer: &Observer, baseline: Option<&Baseline>) {
        self.schedule(index, baseline);
        let SampledGate { tally, gauge, reading, .. } = &mut self.gates[index];
        let lacks_baseline =
            |it: &&Baseline| tally.settings.bounds.has_ratio() && tally.recorded(it).is_none();
        let occasion = ReadingOptions {
            look_back_to: baseline.filter(lacks_baseline).map(|it| it.taken_at.unwrap_or_default()),
            ..self.hurry.map(|(_, occasion)| occasion).unwrap_or_default()
        };
        let gauge = gauge.get_or_insert_with(|| Gauge::new(&tally.settings, observer.another()));
        *reading =
            Some(Pending { task: AbortOnDrop::start(Gauge::read(gauge.clone(), occasion)), answers: true });
    }

    fn schedule(&mut self, index: usize, baseline: Option<&Baseline>) {
        let (gate, poll) = (&mut self.gates[index], self.timing.poll);
        let interval = gate.tally.settings.interval.unwrap_or(poll * POLLS_A_SAMPLE);
        // Sample faster until there is a baseline, since preflight is waiting for it.
        let shortest = self.hurry.map(|(pause, _)| pause).or(baseline.is_none().then_some(poll * 2));
        gate.due = self.clock.elapsed() + interval.min(shortest.unwrap_or(interval));
    }

    async fn collect(&mut self, index: usize, baseline: Option<&Baseline>) -> bool {
        let Some(pending) = &mut self.gates[index].reading else { return false };
        let reading =
            pending.task.finish().await.unwrap_or_else(|| Reading::unknown("its reading broke off"));
        let answers = self.gates[index].reading.take().is_some_and(|pending| pending.answers);
        self.take(index, reading, answers, baseline)
    }

    pub fn symptoms_are_due(&self) -> bool {
        self.gates.iter().any(|gate| gate.symptom().is_some() && gate.due <= self.clock.elapsed())
    }

    /// Samples the built-in gates from `seen`. The only error is a part that has to be read first.
    pub fn look(
        &mut self,
        seen: &Observation,
        baseline: Option<&Baseline>,
        judge: ReadResult<Option<LedgerCheck>>,
    ) -> Result<(), Query> {
        let mut readings = match judge.and_then(|judge| self.symptoms.look(judge.as_ref(), seen)) {
            Err(ReadError::Unread(part)) => return Err(part),
            Err(ReadError::Failed(failure)) => Err(failure),
            Ok(readings) => Ok(readings),
        };
        for index in 0..self.gates.len() {
            let Some(gate) = self.gates[index].symptom() else { continue };
            let reading = match &mut readings {
                Ok(readings) => readings.remove(&gate).unwrap_or_default(),
                Err(failure) => failure.clone().into(),
            };
            self.schedule(index, baseline);
            self.take(index, reading, true, baseline);
        }
        Ok(())
    }

    fn take(
        &mut self,
        index: usize,
        mut reading: Reading,
        answers: bool,
        baseline: Option<&Baseline>,
    ) -> bool {
        let (tally, now) = (&mut self.gates[index].tally, self.clock.now());
        if tally.settings.probe == Probe::BuiltIn(BuiltIn::ApiLatency) {
            self.is_cut_off = reading.may_be_offline;
        }
        // A dropped VPN must not roll a healthy upgrade back.
        if let Some(failure) = reading.fault.take_if(|_| self.is_cut_off && reading.may_be_offline) {
            reading.gap = Some(format!("{failure}, but this machine cannot reach the cluster either"));
        }
        let before = tally.state.verdict().unwrap_or(GateVerdict::Pass);
        let at = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        let sample = tally.take(reading, baseline, at);
        let GateState { gate, currency, .. } = &mut tally.state;
        let was_awaited = answers && *currency == SampleFreshness::Awaited;
        if was_awaited {
            *currency = SampleFreshness::Fresh;
        }

        let is_news = sample.verdict != before;
        let wait = if is_news { Duration::ZERO } else { BATCH };
        self.record_by = self.record_by.into_iter().chain([self.clock.elapsed() + wait]).min();
        let latest = self.unrecorded.iter_mut().rfind(|series| series.gate.name == gate.name);
        match latest.filter(|series| series.gate == *gate) {
            Some(series) => series.samples.push(sample),
            None => self.unrecorded.push(Series { gate: gate.clone(), samples: vec![sample] }),
        }
        is_news || was_awaited || baseline.is_none()
    }

    pub fn unrecorded(&self) -> &[Series] {
        &self.unrecorded
    }

    /// The samples for the journal, if they are due or are wanted `now`.
    pub fn hand_over(&mut self, now: bool) -> Option<Vec<Series>> {
        self.record_by.take_if(|by| now || *by <= self.clock.elapsed())?;
        let mut series = std::mem::take(&mut self.unrecorded);
        series.sort_by_key(|it| self.gates.iter().position(|gate| gate.tally.settings.name == it.gate.name));
        Some(series)
    }

    /// Samples each gate until its tolerance leaves no doubt, for a command that looks once.
    pub async fn settle(
        mut self,
        observer: &mut Observer,
        verifies: Option<&(Recorded, bool)>,
    ) -> Vec<GateState> {
        let (playbook, is_trial) = (observer.playbook.clone(), verifies.is_none());
        let (recorded, is_undoing) =
            verifies.map_or((None, false), |(recorded, is_undone)| (Some(recorded), *is_undone));
        let (baseline, ledger) =
            recorded.map_or((None, None), |it| (it.baseline.as_ref(), it.ledger.as_deref()));
        let pause = self.timing.poll.min(Duration::from_secs(1));
        self.hurry = Some((pause, ReadingOptions { is_trial, look_back_to: None }));
        loop {
            let mut seen = Observation::default();
            while self.symptoms_are_due() {
                let terms =
                    LedgerInputs { playbook: &playbook, seen: &seen, is_undoing, now: self.clock.now() };
                let Err(part) =
                    self.look(&seen, baseline, ledger.map(|it| LedgerCheck::new(it, terms)).transpose())
                else {
                    break;
                };
                observer.read(part, &mut seen).await;
            }
            self.poll(observer, baseline).await;
            for index in 0..self.gates.len() {
                self.collect(index, baseline).await;
            }
            let is_settled =
                |gate: &SampledGate| gate.tally.state.is_settled() || gate.tally.settings.observe_only;
            if self.gates.iter().all(is_settled) {
                return self.gate_states();
            }
            self.gates.iter_mut().filter(|gate| is_settled(gate)).for_each(|gate| gate.due = Duration::MAX);
            self.clock.sleep(pause).await;
            observer.forget();
        }
    }
}
