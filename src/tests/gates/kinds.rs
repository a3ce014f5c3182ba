//! Each kind of gate and each way into Prometheus, in each mood. Commands need a real clock: see `probes`.

use ekslift_core::journal::{Event, Reason};
use ekslift_model::upgrade::{Cause, GateVerdict, Verdict};
use ekslift_playbook::OnFailure;
use ekslift_sim::Kind;
use serde_json::json;

use super::outside::Mood;
use super::{gated, outside, samples, times, turn};
use crate::Exit;
use crate::tests::world::{Command, World};
use crate::tests::{wave, wave_soak};

const GATES: [&str; 8] = ["shop", "open", "bearer", "basic", "sigv4", "proxied", "alarm", "targets"];

fn every_kind(extra: &str) -> String {
    let query =
        |name: &str| format!("queries: [{{name: {name}, query: a / b, max_ratio_to_baseline: 2{extra}}}]");
    let [open, bearer, basic, sigv4, proxied] = ["open", "bearer", "basic", "sigv4", "proxied"].map(query);
    format!(
        "
  http:
    - {{name: shop, url: 'https://shopper:p%40ss+word@shop.test/?token=in-the-query', body_contains: good,
       headers: {{X-Tenant: in-a-header}}, headers_env: {{X-Api-Key: PATH}}{extra}}}
  prometheus:
    - {{url: 'http://open.test', {open}}}
    - {{url: 'https://bearer.test/prom/', bearer_token_env: PATH, {bearer}}}
    - {{url: 'https://basic.test', basic_auth: {{username: reader, password_env: PATH}}, {basic}}}
    - {{url: 'https://sigv4.test/workspaces/ws-1/api/v1/query', sigv4: {{region: us-east-2}}, {sigv4}}}
    - {{service: 'monitoring/prometheus:web', {proxied}}}
  cloudwatch: [{{name: alarm, alarms: [shop-5xx]{extra}}}]
  load_balancers: [{{name: targets, service: default/api{extra}}}]"
    )
}

fn assert_no_secret_is_kept(world: &World) {
    let kept = [
        serde_json::to_string(&world.records()).unwrap(),
        format!("{:?}", world.records()),
        serde_json::to_string(&world.operator.waits).unwrap(),
        json!(world.sim.objects(Kind::ConfigMap)).to_string(),
        world.evidence("gates.json"),
    ];
    for secret in ["shopper", "word@", "in-the-query", "in-a-header", &outside::secret()] {
        assert!(kept.iter().all(|text| !text.contains(secret)), "{secret} is kept");
    }
}

#[test]
fn gates_that_pass_but_for_one_blip_let_the_run_finish() {
    gated(&every_kind(""), async |world, outside| {
        let tried = world.findings_of("gates").await;
        assert_eq!(
            tried.iter().map(|it| (&*it.object, it.status)).collect::<Vec<_>>(),
            GATES.map(|it| (it, Verdict::Pass))
        );
        assert!(world.sim.writes().is_empty());

        turn(world, wave_soak(), &outside, Mood::Blip);
        world.finish_with(Command::RUN).await;
        let (samples, run) = (samples(world), world.run().unwrap());
        for gate in GATES {
            let samples = &samples[gate];
            assert_eq!(times(samples, GateVerdict::Blip), 1, "{gate}");
            assert_eq!(times(samples, GateVerdict::Pass), samples.len() - 1, "{gate}");
            assert!(
                run.health
                    .verification()
                    .into_iter()
                    .flatten()
                    .any(|it| it.object == gate && it.status == Verdict::Pass)
            );
        }
        let open = &run.health.gates().iter().find(|trend| &*trend.gate.name == "open").unwrap();
        assert_eq!((open.gate.baseline, open.gate.max, open.values.len()), (Some(0.001), Some(0.002), 30));
        assert_eq!(outside.queries()[0], "query=a%20%2F%20b");
        assert_no_secret_is_kept(world);
    });
}

#[test]
fn gates_that_fail_halt_the_run_and_say_why() {
    gated(&every_kind(""), async |world, outside| {
        turn(world, wave_soak(), &outside, Mood::Bad);
        let stop = world.give(Command::RUN).await.halts(Reason::Failed);
        let why = |gate: &str| &stop.blockers.iter().find(|it| it.object == gate).unwrap().message;
        assert_eq!(why("shop"), "this gate fails: https://shop.test/ answered 502, not 2xx");
        for gate in &GATES[1..6] {
            let worst = "0.004 for {zone=\"b\"} is over the limit of 0.002, and the baseline was 0.001";
            assert!(why(gate).ends_with(worst), "{}", why(gate));
        }
        assert!(why("alarm").ends_with("1 is over the limit of 0: shop-5xx"));
        assert!(why("targets").contains("0 for the healthy targets of"));
        for gate in GATES {
            let verdicts: Vec<_> = samples(world)[gate].iter().rev().take(4).map(|it| it.verdict).collect();
            assert_eq!(
                verdicts,
                [GateVerdict::Fail, GateVerdict::Blip, GateVerdict::Blip, GateVerdict::Pass]
            );
        }
        assert_eq!(world.waves().len(), 1);
        world.assert_fenced();
        assert_no_secret_is_kept(world);
    });
}

/// A smoke test is left out: it has always either passed or failed, unless its own set-up is amiss.
#[test]
fn gates_that_are_unknown_or_hung_hold_the_run_and_start_no_rollback() {
    for mood in [Mood::Vague, Mood::Hung] {
        gated(&every_kind(""), async |world, outside| {
            world.playbook.gates.0.retain(|gate| &*gate.name != "shop");
            world.playbook.on_failure = OnFailure::Rollback;
            turn(world, wave_soak(), &outside, mood);
            let stop = world.give(Command::RUN).await.halts(Reason::Stalled);
            assert_eq!(stop.blockers.iter().map(|it| &it.object).collect::<Vec<_>>(), GATES[1..]);
            assert!(stop.blockers.iter().all(|it| it.message.contains("cannot be read")), "{stop:#?}");
            assert_eq!((world.waves().len(), world.run().unwrap().lifecycle.rollback()), (1, None));
            assert_eq!(world.count(|event| matches!(event, Event::WaveEnded { .. })), 0);
        });
    }
}

#[test]
fn a_shop_that_hangs_has_failed() {
    gated(&every_kind(""), async |world, outside| {
        turn(world, wave_soak(), &outside, Mood::Hung);
        let stop = world.give(Command::RUN).await.halts(Reason::Failed);
        assert_eq!(stop.message, "gate shop failed");
        assert!(stop.blockers[0].message.ends_with("gave no answer in 10s"));
    });
}

#[test]
fn gates_that_only_observe_are_recorded_and_hold_nothing() {
    gated(&every_kind(", observe_only: true"), async |world, outside| {
        turn(world, wave(1), &outside, Mood::Bad);
        turn(world, wave(2), &outside, Mood::Hung);
        world.waive("workloads-ready:default/api");
        world.finish_with(Command::RUN).await;
        let (samples, findings) =
            (samples(world), world.run().unwrap().health.verification().unwrap().to_vec());
        for gate in GATES {
            assert!(times(&samples[gate], GateVerdict::Fail) > 0, "{gate}");
            assert_eq!(findings.iter().find(|it| it.object == gate).unwrap().status, Verdict::Warn);
        }
        assert!(world.first_blocker(Cause::Gate).is_none());
    });
}

#[test]
fn a_typo_in_any_gate_is_found_before_anything_changes() {
    let typos = "
  http: [{name: shop, url: 'https://shop.test', headers_env: {X-Api-Key: EKSLIFT_NO_SUCH_VARIABLE}}]
  prometheus:
    - {url: 'https://bearer.test', queries: [{name: no-token, query: up, min: 1}]}
    - {service: 'monitoring/promethus:web', queries: [{name: proxied, query: up, min: 1}]}
  cloudwatch: [{name: alarm, alarms: [shop-5xx, shop-4xx]}, {name: prefix, prefix: shpo-}]
  load_balancers: [{name: targets, ingress: default/api}, {name: groups, service: default/api, target_groups: x*}]
  commands: [{name: command, run: [./no-such-program]}]";
    let complaints = [
        "EKSLIFT_NO_SUCH_VARIABLE is not set",
        "answered 401: it does not accept the credentials",
        "get services/proxy",
        "no alarm named shop-4xx",
        "begins with shpo-",
        "belongs to ingress default/api",
        "has no target group `x*`",
        "no-such-program is not an executable file",
    ];
    gated(typos, async |world, _| {
        let findings = world.findings_of("gates").await;
        assert!(findings.iter().all(|it| it.status == Verdict::Unknown), "{findings:#?}");
        let stop = world.give(Command::RUN).await.stops(Exit::Blocked, Reason::Blocked);
        for complaint in complaints {
            assert!(findings.iter().any(|it| it.message.contains(complaint)), "{complaint}: {findings:#?}");
            assert!(stop.blockers.iter().any(|it| it.message.contains(complaint)), "{complaint}: {stop:#?}");
        }
        assert!(world.sim.writes().is_empty());
    });
}
