//! One rehearsal from start to end: a twin for the upgrade, and another for each fault.

use std::time::Duration;

use jiff::Timestamp;

use super::drill::{drill, faults_of};
use super::player::{Command, End, Player};
use crate::checks::Subject;
use crate::cli::exit::Fault;
use crate::clock::Clock;
use crate::machine::Event;
use crate::model::{Finding, Phase, Recorded, span};
use crate::plan::calendar::{Calendar, DAYS_AHEAD};
use crate::plan::{self, estimate};
use crate::playbook::{Playbook, VersionData};
use crate::rehearsal::{self, Course, Foreseen, Mishap, Pace, Paced, Rehearsal, Room, Stall, understudy};
use crate::report::Dossier;
use crate::runner::Observer;
use crate::sim::scenario::{Scenario, Timings};
use crate::snapshot::Kind;

pub struct Stage<'a> {
    pub playbook: &'a Playbook,
    pub versions: &'a VersionData,
    pub pace: &'a Pace,
    pub now: Timestamp,
    pub twin: Scenario,
}

impl Stage<'_> {
    /// It makes runtimes of its own, so it must not be called from inside one.
    pub fn rehearse(&self, faults: &[Mishap]) -> Result<(Rehearsal, Vec<Dossier>), Fault> {
        let twin = self.paced(None);
        let (mut rehearsal, hops) =
            runtime()?.block_on(Box::pin(async { self.foresee(self.player(&twin)).await }))?;
        for fault in faults {
            let twin = self.paced(Some(*fault));
            let practice = async { drill(self.player(&twin), *fault, &rehearsal).await };
            let drill = runtime()?.block_on(Box::pin(practice))?;
            rehearsal.drills.push(drill);
        }
        Ok((rehearsal, hops))
    }

    fn paced(&self, fault: Option<Mishap>) -> Scenario {
        let (mut twin, time) = (self.twin.clone(), |name| self.pace.of(name).time);
        twin.faults.extend(fault.into_iter().flat_map(faults_of));
        twin.timings = Timings {
            control_plane_update: time(Paced::ControlPlaneUpdate),
            addon_update: time(Paced::AddonUpdate),
            boot: time(Paced::NodeBoot),
            pod_start: time(Paced::PodStart),
            pod_stop: time(Paced::PodStop),
            // Half for the pods to leave, which a PDB can lengthen, and half for EC2.
            shortest_drain: time(Paced::Drain) / 2,
            instance_stop: time(Paced::Drain) / 2,
            ..twin.timings
        };
        twin
    }

    fn player<'a>(&'a self, twin: &'a Scenario) -> Player<'a> {
        // A pool's budgets follow the time of day, so the twin starts when a real run could.
        let calendar = Calendar::new(&self.playbook.schedule, self.now, DAYS_AHEAD);
        let start = calendar.first_for(estimate::ADDON_UPDATE).map_or(self.now, |opening| opening.start);
        let mut playbook = understudy::playbook(self.playbook);
        playbook.timing.poll = self.poll();
        Player::new(twin, Clock::starting_at(start), playbook, self.versions)
    }

    /// Looking at a large twin is most of what a rehearsal costs, and its waits are long.
    fn poll(&self) -> Duration {
        let nodes = self.twin.twin_of.as_ref().map_or(0, |snapshot| snapshot.count(Kind::Node));
        let timing = understudy::playbook(self.playbook).timing;
        Duration::from_secs((nodes as u64 / 10).min(30)).min(timing.stall / 10).max(timing.poll)
    }

    async fn foresee(&self, mut player: Player<'_>) -> Result<(Rehearsal, Vec<Dossier>), Fault> {
        let real = self.playbook;
        let mut observer = Observer::new(player.network(), &player.playbook);
        let room = Box::pin(observer.conclude(Room::of)).await?;
        let first_hop = Box::pin(observer.aim_at_next_hop(None)).await?;
        let mut findings = Box::pin(self.window_findings(&mut observer, &first_hop)).await?;
        let ignored = |finding: &Finding| Stall {
            cleared_by: Some("ignored the schedule".into()),
            ..Stall::of_finding(finding, first_hop.to, Phase::Preflight)
        };
        player.stalls.extend(findings.iter().filter(|finding| finding.holds_run()).map(ignored));

        let finishes = matches!(Box::pin(player.play(Command::Run, |_| false)).await?, End::Closed);

        let (records, metering) = (player.records(), player.sim.metering());
        let preflight = records.iter().find_map(|record| match &record.event {
            Event::Planned { plan } => Some(plan.findings.clone()),
            _ => None,
        });
        findings.extend(understudy::true_findings(real, preflight.unwrap_or_default()));
        findings.sort_by_key(|finding| finding.status);
        let course = Course::of(records, &player.stalls);
        let phases = course.phases(Timestamp::MIN);
        let snapshot = self.twin.twin_of.as_ref();
        let caveats = snapshot.map(|snapshot| snapshot.caveats()).unwrap_or_default();
        let slower = (self.poll() > understudy::playbook(real).timing.poll).then(|| {
            format!(
                "The run looks at the cluster every {}, so each wait may end that much late.",
                span(self.poll())
            )
        });
        let rehearsal = Rehearsal {
            cluster: real.cluster.name.clone(),
            from: first_hop.from,
            to: real.to,
            snapshot_taken_at: snapshot.map(|snapshot| snapshot.taken_at),
            outcome: Foreseen::of(&player.stalls, first_hop.to),
            finishes_once_cleared: finishes,
            time: phases.iter().map(|phase| phase.time).sum(),
            stalls: player.stalls.clone(),
            outages: course.outages(&metering.downtimes, Timestamp::MIN, player.clock.now()),
            phases,
            waves: course.waves(),
            window: rehearsal::window(&real.schedule, &course, self.now).filter(|_| finishes),
            peaks: room.peaks(&metering),
            gates: understudy::gates(real, records),
            drills: Vec::new(),
            timings: Paced::ALL.map(|name| self.pace.of(name)).into(),
            assumptions: [understudy::assumptions(real), Vec::from_iter(slower), caveats].concat(),
            not_modelled: understudy::not_modelled(),
            findings,
        };
        Ok((rehearsal, player.dossiers()?))
    }

    /// What a real preflight would say of the schedule, which the twin plays without.
    async fn window_findings(
        &self,
        observer: &mut Observer,
        played: &Playbook,
    ) -> Result<Vec<Finding>, Fault> {
        if self.playbook.schedule.is_empty() {
            return Ok(Vec::new());
        }
        let playbook = &Playbook { schedule: self.playbook.schedule.clone(), ..played.clone() };
        let (versions, recorded, now) = (self.versions, &Recorded::default(), self.now);
        let plan = observer.conclude(|seen| {
            plan::upgrade(&Subject { playbook, versions, recorded, rollback: None, seen, now })
        });
        Ok(plan.await?.findings.into_iter().filter(|finding| finding.check == "maintenance-window").collect())
    }
}

/// Its clock skips every wait, and it has no sockets.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()
}
