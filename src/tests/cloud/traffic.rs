//! From a Service or Ingress to its balancer, its targets and its alias; and alarms.

use std::time::Duration;

use ekslift_core::checks;
use ekslift_core::journal::Reason;
use ekslift_core::target::DesiredState;
use ekslift_model::aws::{AlarmQuery, AlarmState};
use ekslift_model::upgrade::{Cause, Phase, Verdict};
use ekslift_playbook::WaveSize;
use ekslift_sim::scenario::{
    AlarmSpec, AliasSpec, BalancerFault, BalancerSpec, BudgetSpec, PdbSpec, Scenario, Spread, SubnetSpec,
    WorkloadSpec, ZoneSpec,
};
use ekslift_sim::{Fault, Kind};
use serde_json::json;

use super::{assert_finds, assert_quiet, changed, finding_in};
use crate::Exit;
use crate::tests::world::{Command, simulate};
use crate::tests::{minutes, runbook};

const BALANCERS: &str = "load-balancers";
const ALIASES: &str = "dns-aliases";

fn shop(flaw: Option<BalancerFault>) -> BalancerSpec {
    BalancerSpec {
        ingress: true,
        hosts: vec!["Shop.example.com".into()],
        flaw,
        ..BalancerSpec::new("shop", "web")
    }
}

fn zone(name: &str, aliases: &[(&str, &str)]) -> ZoneSpec {
    let alias = |&(name, to): &(&str, &str)| AliasSpec { name: name.into(), to: to.into() };
    ZoneSpec { name: name.into(), aliases: aliases.iter().map(alias).collect(), ..ZoneSpec::default() }
}

#[test]
fn with_no_balancer_neither_elb_nor_route_53_is_asked() {
    simulate(runbook(), async |world| {
        let spec = json!({"type": "LoadBalancer", "loadBalancerClass": "example.com/vpn"});
        world.sim.create(
            Kind::Service,
            json!({"metadata": {"name": "vpn", "namespace": "default"}, "spec": spec}),
        );
        assert_quiet(world.finding(BALANCERS).await);
        assert_quiet(world.finding(ALIASES).await);
        assert!(world.sim.requests().iter().all(|request| ["eks", "kubernetes"].contains(&request.service)));
    });
}

#[test]
fn balancers_are_found_by_tag_among_many_and_a_group_shares_one() {
    let grouped = |name| BalancerSpec { name, group: Some("public".into()), ..shop(None) };
    let balancers = vec![grouped("shop".into()), grouped("blog".into()), BalancerSpec::new("api", "api")];
    simulate(Scenario { balancers, other_balancers: 45, ..runbook() }, async |world| {
        assert_finds(
            world.finding(BALANCERS).await,
            Verdict::Pass,
            "demo",
            &["2 balancers with 21 healthy targets"],
        );
        let calls = ["DescribeLoadBalancers", "DescribeTags", "DescribeTargetHealth"]
            .map(|call| world.calls(call).len());
        assert_eq!(calls, [2, 3, 3]);
    });
}

#[test]
fn each_broken_link_to_a_balancer_is_named() {
    for (flaw, words) in [
        (BalancerFault::Pending, "has no address"),
        (BalancerFault::Deleted, "no balancer has that name"),
        (BalancerFault::Rebuilt, "the balancer tagged for it is k8s-default-shop-"),
        (BalancerFault::Untagged, "not tagged as this cluster's"),
    ] {
        let flawed = Scenario { balancers: vec![shop(Some(flaw))], other_balancers: 1, ..runbook() };
        assert_finds(finding_in(flawed, BALANCERS), Verdict::Warn, "default/shop", &[words]);
    }
}

#[test]
fn unhealthy_targets_are_named_and_new_ones_are_not() {
    simulate(Scenario { balancers: vec![shop(None)], ..runbook() }, async |world| {
        world.sim.scale("default/web", 10);
        world.pass(minutes(1)).await;
        assert_quiet(world.finding(BALANCERS).await);
        world.sim.inject(Fault::ContainerCrashes { image: "/web:".into() });
        let words = ["0 healthy and 10 unhealthy targets", "Target.FailedHealthChecks"];
        assert_finds(world.finding(BALANCERS).await, Verdict::Warn, "default/shop", &words);
    });
}

#[test]
fn an_alias_to_a_former_balancer_is_found_through_every_page() {
    let with_zones = |flaw| {
        let mut zones: Vec<_> = (0..30).map(|number| zone(&format!("other-{number}.example"), &[])).collect();
        zones.push(ZoneSpec { other_records: 130, ..zone("example.com", &[("shop.example.com", "shop")]) });
        Scenario { balancers: vec![shop(flaw)], zones, ..runbook() }
    };
    assert_finds(finding_in(with_zones(None), ALIASES), Verdict::Pass, "demo", &["1 record"]);
    simulate(with_zones(Some(BalancerFault::Rebuilt)), async |world| {
        assert_finds(
            world.finding(ALIASES).await,
            Verdict::Warn,
            "shop.example.com",
            &["A record", "ingress default/shop"],
        );
        let statuses = |call| Vec::from_iter(world.calls(call).into_iter().map(|request| request.status));
        assert_eq!(
            (statuses("ListHostedZones"), statuses("ListResourceRecordSets")),
            (vec![200; 2], vec![200; 6])
        );
    });
}

#[test]
fn only_the_record_that_answers_counts_and_only_if_it_leads_to_balancers() {
    const STRAY: &str = "old-1.eu-west-1.elb.amazonaws.com";
    let verdict =
        |zones| finding_in(Scenario { balancers: vec![shop(None)], zones, ..runbook() }, ALIASES).status;
    let (name, any) = ("shop.example.com", "*.example.com");
    let mut weighted = vec![(name, STRAY); 30];
    weighted.push((name, "shop"));
    for (aliases, expected) in [
        (vec![(any, STRAY)], Verdict::Warn),
        (vec![(any, STRAY), (name, "shop")], Verdict::Pass),
        (vec![(name, "d111.cloudfront.net")], Verdict::Pass),
        (weighted, Verdict::Pass),
    ] {
        assert_eq!(verdict(vec![zone("example.com", &aliases)]), expected, "{aliases:?}");
    }
    let stray = || zone("example.com", &[(name, STRAY)]);
    let private = |zone| ZoneSpec { private: true, ..zone };
    assert_eq!(
        verdict(vec![private(stray()), private(zone("example.com", &[(name, "shop")]))]),
        Verdict::Pass
    );
    assert_eq!(verdict(vec![stray(), zone(name, &[(name, "shop")])]), Verdict::Pass);
    assert_eq!(
        verdict(vec![ZoneSpec { private: true, ..stray() }, zone(name, &[(name, "shop")])]),
        Verdict::Warn
    );
}

#[test]
fn a_service_that_only_advice_needs_may_be_out_of_reach() {
    let faults = vec![Fault::Unavailable { call: "ListHostedZones".into() }];
    simulate(Scenario { balancers: vec![shop(None)], faults, ..runbook() }, async |world| {
        assert_finds(world.finding(ALIASES).await, Verdict::Warn, "route53:ListHostedZones", &[]);
        world.give(Command::until(Phase::Preflight)).await.exits(Exit::Done);
    });
}

/// Two replicas on two of six nodes, whose targets take far longer to be healthy than a wave does.
fn edge(local: bool) -> Scenario {
    changed(runbook(), |it| {
        let pdb = Some(PdbSpec::min_available(1));
        it.workloads.push(WorkloadSpec {
            millicpu: 100,
            spread: Spread::Nodes,
            pdb,
            ..WorkloadSpec::new("edge", 2)
        });
        it.balancers = vec![BalancerSpec { node_targets: true, local, ..BalancerSpec::new("edge", "edge") }];
        it.pools[0].budgets = vec![BudgetSpec::new("100%")];
        (it.timings.target_checks, it.playbook.soak) = (minutes(6), Duration::from_secs(5));
    })
}

/// kubernetes-sigs/karpenter#2689
#[test]
fn the_second_node_of_a_local_service_waits_for_a_healthy_new_target() {
    assert_quiet(finding_in(edge(false), BALANCERS));
    simulate(edge(true), async |world| {
        world.playbook.nodes.waves = vec![WaveSize::Nodes(1), WaveSize::Percent(100)];
        let [finding] = world.findings_of(BALANCERS).await.try_into().unwrap();
        assert_finds(finding, Verdict::Warn, "default/edge", &["externalTrafficPolicy: Local", "2 nodes"]);
        let mut hosts = world.sim.nodes();
        hosts.retain(|node| node.pods.iter().any(|pod| pod.starts_with("default/edge-")));
        assert_eq!((hosts.len(), world.sim.nodes().len()), (2, 6));

        world.finish_with(Command::RUN).await;
        for wave in world.waves() {
            assert!(
                !hosts.iter().all(|host| wave.nodes.values().any(|node| **node == host.name)),
                "{wave:?}"
            );
        }
        assert_eq!(world.first_blocker(Cause::Target).unwrap().1.object, "default/edge");
        assert_eq!(world.sim.fewest_healthy_targets("edge"), 1);
    });
}

#[test]
fn a_new_target_that_never_turns_healthy_halts_with_the_old_one_still_serving() {
    simulate(changed(edge(true), |it| it.timings.target_checks = minutes(50)), async |world| {
        let stop = world.give(Command::RUN).await.halts(Reason::Failed);
        assert!(
            stop.blockers[0].cause == Cause::Target && stop.blockers[0].message.contains("initial"),
            "{stop:?}"
        );
        assert_eq!(world.sim.fewest_healthy_targets("edge"), 1);
    });
}

#[test]
fn a_local_service_needs_leave_to_read_its_targets() {
    let denied =
        changed(edge(true), |it| it.faults = vec![Fault::Denied { call: "DescribeTargetHealth".into() }]);
    simulate(denied, async |world| {
        const CALL: &str = "elasticloadbalancing:DescribeTargetHealth";
        assert_finds(world.finding("permissions").await, Verdict::Block, CALL, &["healthy targets"]);
        world.waive(&format!("permissions:{CALL}"));
        world.give(Command::until(Phase::KarpenterDrift)).await.exits(Exit::Done);
    });
}

#[test]
fn alarms_of_every_kind_are_read_by_name_or_prefix_past_a_page_and_a_batch() {
    let alarm = |number| AlarmSpec {
        composite: number % 3 == 1,
        log: number % 3 == 2,
        ..AlarmSpec::new(&format!("shop <{number:03}>"))
    };
    let alarms: Vec<_> = (0..120).map(alarm).chain([AlarmSpec::new("other")]).collect();
    let names = alarms[..120].iter().map(|alarm| alarm.name.clone()).chain(["missing".into()]).collect();
    simulate(Scenario { alarms, ..runbook() }, async |world| {
        world.sim.set_alarm("shop <119>", AlarmState::Alarm);
        for query in [AlarmQuery::Names(names), AlarmQuery::Prefix("shop <".into())] {
            let alarms = world.judge(|subject| subject.seen.alarms(&query).cloned()).await;
            let ringing: Vec<_> =
                alarms.iter().filter(|it| it.state != AlarmState::Ok).map(|it| &it.name).collect();
            assert_eq!((alarms.len(), ringing), (120, vec![&"shop <119>".to_owned()]));
        }
    });
}

#[test]
fn a_command_in_the_middle_of_a_fix_is_aimed_at_the_cluster_too() {
    let subnets = [2, 8000, 8000].map(|free| SubnetSpec { free, gone: false }).into();
    let scenario = Scenario { balancers: vec![shop(Some(BalancerFault::Untagged))], subnets, ..runbook() };
    simulate(scenario, async |world| {
        let mut playbook = world.playbook.first_hop();
        (playbook.cluster.kube_context, playbook.cluster.profile) =
            (Some("tunnel".into()), Some("ops".into()));
        let findings = world.judge(|desired| {
            checks::run(checks::PREFLIGHT, &DesiredState { playbook: &playbook, ..*desired })
        });
        let findings = findings.await;
        let commands = findings.iter().filter_map(|it| it.fix.as_deref()).flat_map(|fix| fix.split('`'));
        for (program, flag) in [("kubectl ", "--context tunnel"), ("aws ", "--profile ops")] {
            let own: Vec<_> = commands.clone().filter(|command| command.starts_with(program)).collect();
            assert!(!own.is_empty() && own.iter().all(|command| command.ends_with(flag)), "{own:#?}");
        }
    });
}
