//! `check` on a real API server, beside a bare download of the same lists, kubectl and eksup.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;
use std::time::Instant;

use super::measure::{
    Cost, {self},
};
use super::table::{Figure, Table, Target, Unit, of, ratio};
use super::{Bench, Size, detour};
use crate::control_plane::ControlPlane;
use crate::onlooker::text;
use crate::server::Server;
use crate::support::{Ran, Served};

const RUNS: usize = 3;
const CHECK: [&str; 3] = ["check", "--output", "json"];

pub fn check(bench: &Bench, table: &mut Table) {
    at_size(bench, table, bench.size(100), false);
    at_size(bench, table, bench.size(1000), true);
}

fn at_size(bench: &Bench, table: &mut Table, size: Size, judged: bool) {
    let served = bench.serve(&size.scenario());
    let built_in = measure::once(&mut bench.newest().on(&served, &CHECK), 0, bench.limit).unwrap();
    let lists = lists_read(&served);

    // No controller runs, so nothing would take that plugin's taint off the nodes.
    let plane = ControlPlane::api_server_with("--disable-admission-plugins=TaintNodesByCondition");
    plane.install_crds();
    let (runtime, server) = (tokio::runtime::Runtime::new().unwrap(), Server::of(&plane, bench.limit));
    let began = Instant::now();
    runtime.block_on(server.copy(&served));
    eprintln!("  loaded {size} in {:.0?}", began.elapsed());
    let aws = runtime.block_on(detour::open(served.variable("AWS_ENDPOINT_URL"), &server));
    served.edit_playbook(|text| text.replacen("cluster: {", "cluster: {kube_context: lab, ", 1));
    let direct = |mut command: Command| {
        command.env("AWS_ENDPOINT_URL", &aws).env("KUBECONFIG", plane.kubeconfig());
        command
    };

    let download = || {
        let began = Instant::now();
        runtime.block_on(server.download(&lists));
        began.elapsed().as_secs_f64()
    };
    // The first one lets the server settle after the load.
    download();
    let bare: Figure = Ok(measure::median((0..RUNS).map(|_| download()).collect()));
    let checks = bench.each(|build| {
        let cost = measure::typical(RUNS, &mut direct(build.on(&served, &CHECK)), 0, bench.limit)?;
        let is_whole = unguarded_workloads(&cost.ran) == unguarded_workloads(&built_in.ran);
        if is_whole { Ok(cost) } else { Err("missed some workloads".into()) }
    });
    let kinds: Vec<_> = lists.iter().map(|list| kind_of(list)).collect();
    let mut get = plane.kubectl(&format!("get {} --all-namespaces --output=json", kinds.join(",")));
    let mut others = vec![("`kubectl get`", measure::once(&mut get, 0, bench.limit))];
    let path = env::var_os("PATH").unwrap_or_default();
    if let Some(eksup) = env::split_paths(&path).map(|folder| folder.join("eksup")).find(|it| it.is_file()) {
        let mut analyze = direct(served.program(eksup));
        analyze.args(["analyze", "--cluster", "demo", "--region", served.variable("AWS_REGION")]);
        others.push(("`eksup analyze`", measure::once(&mut analyze, 0, bench.limit)));
    }

    let named = |what: &str| format!("Real server, {size}: {what}");
    let figure =
        |cost: &Result<Cost, String>, pick: fn(&Cost) -> f64| of(std::slice::from_ref(cost), pick).remove(0);
    table.shared(named("a pod as served"), Unit::Kilobytes, &Ok(runtime.block_on(server.kilobytes_a_pod())));
    table.shared(named("bare download"), Unit::Seconds, &bare);
    for (name, cost) in &others {
        table.shared(named(name), Unit::Seconds, &figure(cost, |cost| cost.wall));
        table.shared(
            named(&format!("{name}, peak memory")),
            Unit::Megabytes,
            &figure(cost, |cost| cost.megabytes),
        );
    }
    let mut row = |what: &str, unit, target, figures| {
        table.row(named(what), unit, if judged { target } else { Target::None }, figures);
    };
    let (walls, kubectl) = (of(&checks, |cost| cost.wall), figure(&others[0].1, |cost| cost.wall));
    row("`check`", Unit::Seconds, Target::None, walls.clone());
    row("`check`, CPU time", Unit::Seconds, Target::None, of(&checks, |cost| cost.cpu));
    row("`check`, peak memory", Unit::Megabytes, Target::Under(120.0), of(&checks, |cost| cost.megabytes));
    let over_bare = walls.iter().map(|wall| ratio(wall, &bare)).collect();
    row("`check` over the bare download", Unit::Times, Target::AtMost(1.2), over_bare);
    let under_kubectl = walls.iter().map(|wall| ratio(&kubectl, wall)).collect();
    row("`kubectl get` over `check`", Unit::Times, Target::AtLeast(12.0), under_kubectl);
}

/// The paths of the whole lists that clients have been given.
fn lists_read(served: &Served) -> Vec<String> {
    let requests = served.requests();
    let lists = requests.iter().filter(|request| {
        request["service"] == "kubernetes"
            && request["status"] == 200
            && text(&request["call"]).starts_with("list ")
    });
    let paths = BTreeSet::from_iter(lists.map(|request| text(&request["path"])));
    assert!(paths.contains("/api/v1/pods"), "`check` listed only {paths:?}");
    paths.into_iter().filter(|path| !path.contains("/namespaces/")).map(String::from).collect()
}

/// As kubectl names it: `/apis/apps/v1/deployments` is `deployments.apps`.
fn kind_of(list: &str) -> String {
    match list.split('/').collect::<Vec<_>>()[..] {
        ["", "apis", group, _, plural] => format!("{plural}.{group}"),
        _ => list.rsplit('/').next().unwrap().into(),
    }
}

/// They are spread over every namespace, and finding them takes the workloads, their pods and the PDBs.
fn unguarded_workloads(check: &Ran) -> usize {
    let report = check.json();
    let findings = report["findings"].as_array().unwrap();
    findings
        .iter()
        .filter(|finding| finding["check"] == "workload-pdb" && finding["status"] == "warn")
        .count()
}
