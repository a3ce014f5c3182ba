//! What a playbook that says nothing is kept safe from.

use ekslift_core::journal::Reason;
use ekslift_core::plan::Action;
use ekslift_model::upgrade::{Cause, Phase, Verdict};
use ekslift_sim::scenario::{BalancerSpec, Scenario, WorkloadSpec};

use super::{light, with};
use crate::Exit;
use crate::tests::world::{Command, simulate};
use crate::tests::{NEW, OLD, minutes, runbook};

#[test]
fn a_lone_replica_moves_with_no_gap() {
    simulate(with(light("solo", 1)), async |world| {
        world.finish_with(Command::RUN).await;
        assert_eq!(world.sim.fewest_ready("default/solo"), 1);
    });
}

#[test]
fn a_lone_pod_that_is_marked_do_not_disrupt_is_not_restarted() {
    simulate(with(WorkloadSpec { do_not_disrupt: true, ..light("solo", 1) }), async |world| {
        assert_eq!(world.finding("do-not-disrupt").await.status, Verdict::Block);
        world.waive("do-not-disrupt:*");
        assert!(world.plan().await.steps.iter().all(|step| step.action != Action::RestartWorkload));
        let stop = world.give(Command::RUN).await.halts(Reason::Stalled);
        assert!(stop.blockers.iter().any(|blocker| blocker.cause == Cause::DoNotDisrupt), "{stop:#?}");
        assert_eq!(world.calls("patch deployments").len(), 0);
    });
}

#[test]
fn a_scale_up_in_a_pause_boots_the_old_ami_behind_the_fence_and_an_abort_gives_the_alias_back() {
    simulate(runbook(), async |world| {
        world.give(Command::until(Phase::AddonUpdate)).await.exits(Exit::Done);
        world.assert_fenced();
        world.sim.scale("default/web", 15);
        world.pass(minutes(30)).await;
        assert!(world.nodes_on(OLD) > 6 && world.nodes_on(NEW) == 0);

        world.give(Command::Abort).await.exits(Exit::Done);
        assert_eq!(world.changes_made().last().unwrap(), "class al2023 al2023@latest");
    });
}

#[test]
fn pods_behind_a_balancer_are_warned_of_only_where_eks_rolls_their_nodes() {
    for (hosts, warns) in [(Some("system".to_owned()), true), (None, false)] {
        let scenario = with(WorkloadSpec { hosts, ..light("shop", 2) });
        simulate(
            Scenario { balancers: vec![BalancerSpec::new("shop", "shop")], ..scenario },
            async |world| {
                let finding = world.finding("load-balancers").await;
                let is_warning =
                    finding.status == Verdict::Warn && finding.message.contains("managed group system");
                assert_eq!(is_warning, warns, "{finding:#?}");
            },
        );
    }
}
