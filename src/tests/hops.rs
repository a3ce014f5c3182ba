//! Several minors from one playbook: the plan made up front, and the seam between two hops.

use ekslift_core::journal::{Limits, Outcome, Reason};
use ekslift_core::machine::{Prompt, Run};
use ekslift_core::plan::{Action, Step};
use ekslift_core::status::{State, Status};
use ekslift_model::upgrade::{Finding, Phase, Scope, Verdict};
use ekslift_model::{AmiId, Minor, NodeClassName, Release};
use ekslift_playbook::{ClassAmis, OnFailure, Topic};
use ekslift_report::{Notices, Page};
use ekslift_sim::scenario::{HostKind, HostSpec, Scenario};

use super::crash_sweep::{brisk, small};
use super::fake_terraform::{MANIFEST, StandIn, VARIABLES};
use super::world::{Command, World, simulate};
use super::{NEW, OLD, minutes, scenario, world};
use crate::Exit;

const FIRST: Minor = Minor::new(33);

fn two_minors() -> Scenario {
    small("two-minors")
}

fn pinned_class() -> Scenario {
    let mut scenario = two_minors();
    scenario.classes[0].pinned = true;
    scenario
}

fn hops_of(world: &World) -> Vec<(u16, Option<Outcome>)> {
    world.runs().iter().map(|run| (run.playbook.to.number(), run.lifecycle.outcome())).collect()
}

fn status(world: &World) -> Status {
    Status::of(&world.run().unwrap(), world.clock.now()).onward()
}

async fn blocks(world: &World) -> Vec<Finding> {
    world.plan().await.findings.into_iter().filter(Finding::blocks_run).collect()
}

async fn take_first_hop(world: &mut World) {
    world.give(Command::until(Phase::Verify)).await.stops(Exit::Done, Reason::Until);
    assert_eq!(hops_of(world), [(34, Some(Outcome::Done)), (35, None)]);
    assert_eq!(world.nodes_on(OLD), world.sim.nodes().len());
}

fn is_closing(run: &Run) -> bool {
    run.leads_on() && !run.is_closed()
}

#[test]
fn one_playbook_takes_the_cluster_from_1_33_to_1_35_as_planned() {
    let mut scenario = brisk(scenario("two-minors"));
    (scenario.pools[0].nodes, scenario.workloads[1].replicas) = (3, 3);
    simulate(scenario, async |world| {
        world.playbook.bake = minutes(2);
        let plan = world.plan().await;
        assert_eq!(world.sim.writes().len(), 0);
        let on_targets = || plan.findings.iter().filter(|it| it.check == "target-version");
        assert!(on_targets().all(|it| it.status == Verdict::Pass));
        assert!(on_targets().any(|it| it.message.contains("containerd 2.1")));
        let change = |step: &Step| match step.action {
            Action::UpdateAddon => Some(format!("{} {}", step.object, step.to)),
            Action::UpdateControlPlane => Some(format!("control plane {}", step.to)),
            Action::UpdateNodeGroup => Some(format!("group {} {}", step.object, step.to)),
            _ => None,
        };
        let planned: Vec<_> = plan.steps.iter().filter_map(change).collect();
        assert_eq!(
            planned,
            [
                "coredns v1.12.3-eksbuild.1",
                "control plane 1.34",
                "kube-proxy v1.34.0-eksbuild.2",
                "group system 1.34",
                "coredns v1.13.2-eksbuild.4",
                "control plane 1.35",
                "coredns v1.14.3-eksbuild.9",
                "kube-proxy v1.35.0-eksbuild.2",
                "vpc-cni v1.21.1-eksbuild.1",
                "group system 1.35",
            ]
        );

        let ended = world.give(Command::RUN).await.exits(Exit::Done);
        world.assert_upgraded();
        assert_eq!((world.group("system"), world.updates_made()), (vec![NEW; 2], planned));
        assert!(ended.story().contains("approved by the operator, which ends the way back to 1.33"));
        let [first, second] = <[Run; 2]>::try_from(world.runs()).unwrap();
        assert_eq!(second.follows.as_ref(), Some(&first.id));
        for run in [&first, &second] {
            assert_eq!(run.lifecycle.outcome(), Some(Outcome::Done));
            assert_eq!(run.planning.plan().unwrap().estimates, plan.of_hop(run.playbook.to).estimates);
            assert!(run.recorded.bake.unwrap().is_over);
            assert!(run.evidence.iter().any(|kept| kept.name.contains("verify")));
        }
        let coredns =
            |run: &Run| run.recorded.baseline.as_ref().unwrap().addons["coredns"].version.to_string();
        assert_eq!([&first, &second].map(coredns), ["v1.12.1-eksbuild.2", "v1.12.3-eksbuild.1"]);

        let in_first = world.operator.waits.iter().filter(|status| status.to == OLD);
        let least_left = in_first.filter_map(|status| status.seconds_left).min().unwrap();
        assert!(least_left >= plan.of_hop(NEW).seconds() + 120, "{least_left}");
        assert_eq!(status(world).state, State::Done);
    });
}

#[test]
fn of_three_hops_a_rollback_undoes_the_last_that_was_taken_and_a_new_run_takes_the_rest() {
    const LAST: Minor = Minor::new(36);
    let mut scenario = Scenario { target: LAST, karpenter: "1.13.0".parse().unwrap(), ..two_minors() };
    scenario.workloads.remove(0);
    (scenario.pools[0].nodes, scenario.workloads[0].replicas) = (1, 2);
    scenario.addons.retain(|addon| addon.name == "coredns");
    simulate(scenario, async |world| {
        let plan = world.plan().await;
        let bumps = plan.steps.iter().filter(|step| step.action == Action::UpdateControlPlane);
        assert_eq!(bumps.map(|step| step.hop).collect::<Vec<_>>(), [OLD, NEW, LAST].map(Some));
        take_first_hop(world).await;
        let waits = world.operator.waits.iter().filter(|status| status.to == OLD);
        let least_left = waits.filter_map(|status| status.seconds_left).min().unwrap();
        assert!(least_left >= plan.of_hop(NEW).seconds() + plan.of_hop(LAST).seconds());

        world.give(Command::until(Phase::Verify)).await.stops(Exit::Done, Reason::Until);
        let hop = status(world).hop.unwrap();
        assert_eq!((hop.number, hop.of, hop.can_step_back), (3, 3, true));
        world.give(Command::rollback(Scope::ControlPlane)).await.exits(Exit::Done);
        world.assert_settled_on(OLD);
        let runs = world.runs();
        assert_eq!([&runs[0], &runs[1]].map(|hop| runs[3].undoes(hop)), [false, true]);

        world.finish_with(Command::RUN).await;
        assert_eq!(hops_of(world)[4..], [(35, Some(Outcome::Done)), (36, Some(Outcome::Done))]);
        assert_eq!(world.addon("coredns"), "v1.14.7-eksbuild.22");
    });
}

#[test]
fn what_blocks_the_second_hop_keeps_the_first_from_beginning() {
    let mut scenario = two_minors();
    scenario.karpenter = "1.8.0".parse::<Release>().unwrap();
    scenario.classes[0].alias = "al2023@v20251103".into();
    scenario.classes[0].user_data = Some("kubelet --pod-infra-container-image=pause".into());
    scenario
        .catalogue
        .get_mut("coredns")
        .unwrap()
        .retain(|offer| !offer.version.as_str().starts_with("v1.13"));
    scenario
        .hosts
        .push(HostSpec { minor: Some(Minor::new(31)), ..HostSpec::new("racks", HostKind::Hybrid, 1) });
    simulate(scenario, async |world| {
        let blocks = blocks(world).await;
        assert_eq!(
            blocks.iter().map(|it| (&*it.check, it.hop)).collect::<Vec<_>>(),
            ["addon-compatibility", "version-skew", "node-os", "karpenter-version", "node-image"]
                .map(|check| (check, Some(NEW)))
        );
        assert!(blocks[0].message.contains("to 1.35, no safe path leads from v1.12.3-eksbuild.1 on 1.34"));
        assert_eq!(world.give(Command::RUN).await.stops(Exit::Blocked, Reason::Blocked).blockers.len(), 5);
        assert_eq!(world.sim.writes().len(), 0);

        world.aim(OLD);
        assert!(!world.plan().await.is_blocked());
    });
}

#[test]
fn a_hop_never_borrows_or_guesses_an_ami() {
    let mut scenario = pinned_class();
    scenario.hosts =
        vec![HostSpec { custom_image: true, ..HostSpec::new("system", HostKind::ManagedGroup, 1) }];
    simulate(scenario, async |world| {
        assert_eq!(blocks(world).await, []);
        let fixes = async |world: &World| -> Vec<_> {
            blocks(world).await.into_iter().map(|it| (it.hop, it.fix.unwrap())).collect()
        };
        let on_the_way = std::mem::take(&mut world.playbook.hops);
        assert_eq!(
            fixes(world).await,
            [
                (None, "set `hops.\"1.34\".nodes.groups.system.launch_template_version` for 1.34".into()),
                (
                    None,
                    "give `hops.\"1.34\".nodes.classes.al2023` an `alias` or `ami_ids` built for 1.34".into()
                ),
            ]
        );

        world.playbook.hops = on_the_way;
        let at_the_end = std::mem::take(&mut world.playbook.nodes.classes);
        let fix = "give `nodes.classes.al2023` an `alias` or `ami_ids` built for 1.35";
        assert_eq!(fixes(world).await, [(Some(NEW), fix.into())]);

        world.playbook.nodes.classes = at_the_end;
        world.finish_with(Command::RUN).await;
    });
    simulate(two_minors(), async |world| {
        let ids = ClassAmis::AmiIds(vec![AmiId::new("ami-0123456789abcdef0")]);
        world.playbook.nodes.classes.insert(NodeClassName::new("al2023"), ids);
        let message = world.finding("node-image").await.message;
        assert_eq!(message, "the playbook pins its images for 1.35, and names none for 1.34 on the way");
    });
}

#[test]
fn the_second_hop_asks_before_it_ends_the_way_back_and_a_rollback_can_still_take_it() {
    simulate(two_minors(), async |world| {
        take_first_hop(world).await;
        world.operator.approves = false;
        world.give(Command::RUN).await.stops(Exit::Paused, Reason::Approval);
        let (question, run) = (world.operator.asked.pop().unwrap(), world.run().unwrap());
        let shown = Page::text_of(|page| _ = ekslift_report::prompt(page, &Prompt::Machine(&question), &run));
        assert!(shown.contains("hop 2 of 2") && shown.contains("ends the way back to 1.33"), "{shown}");

        let preview = world.rollback_plan(Scope::ControlPlane).await;
        assert!(
            preview.steps.iter().any(|step| step.action == Action::UpdateControlPlane && step.to == "1.33")
        );
        world.operator.approves = true;
        world.give(Command::rollback(Scope::ControlPlane)).await.exits(Exit::Done);
        assert_eq!((world.sim.eks().version, &*world.addon("kube-proxy")), (FIRST, "v1.33.3-eksbuild.4"));
        world.assert_settled_on(FIRST);
        assert_eq!(hops_of(world)[1..], [(35, Some(Outcome::Aborted)), (34, Some(Outcome::RolledBack))]);
    });
}

#[test]
fn a_failure_in_the_second_hop_undoes_that_hop_alone() {
    let mut scenario = two_minors();
    scenario.faults = super::scenario("bad-ami").faults;
    simulate(scenario, async |world| {
        world.playbook.on_failure = OnFailure::Rollback;
        world.give(Command::RUN).await.exits(Exit::Halted);
        assert_eq!(hops_of(world), [(34, Some(Outcome::Done)), (35, Some(Outcome::RolledBack))]);
        world.assert_settled_on(OLD);
    });
}

#[test]
fn a_halt_while_a_hop_closes_holds_the_next_and_a_colleague_can_go_on() {
    for at_the_seam in [is_closing, Run::is_closed] {
        simulate(two_minors(), async |world| {
            world.once(at_the_seam, world::Hands::halt);
            world.give(Command::RUN).await.halts(Reason::Requested);
            assert_eq!((world.sim.eks().version, &*world.addon("coredns")), (OLD, "v1.12.3-eksbuild.1"));
            world.give(Command::RESUME).await.halts(Reason::Requested);

            let mut colleague = world.colleague();
            colleague.give(Command::RUN).await.exits(Exit::Held);
            let resume = ekslift_runner::Resume { clear_halt: true, take_over: true, ..Default::default() };
            colleague.finish_with(Command::Resume(resume)).await;
            world.give(Command::CLEAR_HALT).await.exits(Exit::Held);
        });
    }
}

#[test]
fn a_runner_that_dies_between_two_hops_leaves_no_journey_done() {
    simulate(two_minors(), async |world| {
        world.once(Run::is_closed, world::Hands::kill);
        world.give(Command::RUN).await.was_killed();
        assert_eq!(hops_of(world), [(34, Some(Outcome::Done))]);
        let notice =
            super::telling::alarms(&mut Notices::new("ekslift", None, minutes(1)), &status(world)).remove(0);
        assert_eq!(notice.event, Topic::Hop);
        assert_eq!(notice.message, "hop 1 of 2 is done, and the hop to 1.35 is next");
        let status = status(world).with_runner(false);
        assert_eq!(status.state, State::Interrupted);
        assert!(
            ekslift_report::next_moves(&status, "ekslift", false).unwrap().starts_with("`ekslift resume`")
        );

        // Someone with no state folder can still halt it, and the next hop finds that.
        world.colleague().give(Command::HaltFromOutside).await.halts(Reason::Requested);
        world.give(Command::RUN).await.halts(Reason::Requested);
        world.playbook.to = Minor::new(36);
        assert!(world.give(Command::CLEAR_HALT).await.error.unwrap().contains("goes from 1.33 to 1.35"));
        world.playbook.to = OLD;
        world.give(Command::CLEAR_HALT).await.exits(Exit::BadInput);
        world.give(Command::Abort).await.exits(Exit::Done);
        world.assert_upgraded();
    });
}

#[test]
fn hops_that_have_not_begun_can_be_dropped_and_half_a_hop_is_picked_up() {
    simulate(pinned_class(), async |world| {
        world.give(Command::until(Phase::ControlPlane)).await.exits(Exit::Done);
        world.give(Command::Abort).await.exits(Exit::Done);

        let mut colleague = world.colleague();
        let steps = colleague.plan().await.steps;
        let hops =
            |action| -> Vec<_> { steps.iter().filter(|it| it.action == action).map(|it| it.hop).collect() };
        assert_eq!(hops(Action::ReplaceNodes), [Some(OLD), Some(NEW)]);
        assert_eq!(hops(Action::UpdateControlPlane), [Some(NEW)]);
        colleague.give(Command::until(Phase::KarpenterDrift)).await.exits(Exit::Done);
        colleague.playbook.to = OLD;
        let on_the_way = std::mem::take(&mut colleague.playbook.hops);
        let refusal = colleague.give(Command::RESUME).await.exits(Exit::BadInput).error.unwrap();
        assert!(refusal.contains("`nodes.classes.al2023` still names what was meant for 1.35"), "{refusal}");
        colleague.playbook.hops = on_the_way;
        colleague.finish_with(Command::RESUME).await;
        assert_eq!(hops_of(&colleague), [(34, Some(Outcome::Aborted)), (34, Some(Outcome::Done))]);

        let steps = world.colleague().plan().await.steps;
        assert!(!steps.is_empty() && steps.iter().all(|step| step.hop == Some(NEW)));
    });
}

#[test]
fn with_no_from_it_starts_where_the_cluster_is_and_a_time_limit_spans_the_hops() {
    simulate(two_minors(), async |world| {
        world.playbook.from = None;
        take_first_hop(world).await;
        assert!(world.plan().await.steps.iter().all(|step| step.hop == Some(NEW)));
        let limits = Limits { until: None, not_after: Some(world.clock.now()) };
        world.give(Command::Run(limits)).await.stops(Exit::Paused, Reason::TimeLimit);

        // An abort that changed nothing leaves the way back open, for the next attempt too.
        world.give(Command::Abort).await.exits(Exit::Done);
        world.assert_clean();
        world.give(Command::Run(limits)).await.stops(Exit::Paused, Reason::TimeLimit);
        let hop = status(world).hop.unwrap();
        let shown = Page::text_of(|page| ekslift_report::status(page, &status(world), world.clock.now()));
        assert!(shown.contains("the control plane can return to 1.33 until 2026-12-08"), "{shown}");
        assert_eq!((hop.number, hop.of, hop.from, hop.can_step_back), (2, 2, FIRST, true));

        let mut colleague = world.colleague();
        let rollback = Command::Rollback { scope: None, delete_unready: false, take_over: true };
        colleague.give(rollback).await.exits(Exit::Done);
        world.assert_settled_on(FIRST);
    });
}

#[test]
fn terraform_takes_each_hop_and_the_last_names_every_file_to_commit() {
    simulate(pinned_class(), async |world| {
        let terraform = StandIn::owning(world);
        // The first hop leaves VPC CNI alone, and only the first changes the class.
        let settings = world.playbook.terraform.clone();
        world.playbook.terraform.as_mut().unwrap().values.addons.remove("vpc-cni");
        let unplaced: Vec<_> =
            blocks(world).await.into_iter().map(|it| (it.check, it.object, it.hop)).collect();
        assert_eq!(unplaced, [("terraform-scope".into(), "vpc-cni".into(), Some(NEW))]);

        world.playbook.terraform = settings;
        let images = ClassAmis::Alias("al2023@latest".into());
        world.playbook.nodes.classes.insert(NodeClassName::new("al2023"), images);
        world.playbook.hops.clear();
        world.finish_with(Command::RUN).await;
        terraform.assert_level();
        let files = [MANIFEST, VARIABLES].map(|name| terraform.file(name).canonicalize().unwrap());
        assert_eq!(status(world).files_to_commit, files);
    });
}
