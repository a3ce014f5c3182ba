//! Commands that only read a served cluster. The simulator is another process, so its cost is not in theirs.

use super::Bench;
use super::measure::{
    Cost, {self},
};
use super::table::{Table, Target, Unit, of, ratio};

pub fn growth(bench: &Bench, table: &mut Table) {
    let small = bench.size(500);
    let sizes = [small, super::Size::of(small.nodes * 10)];
    let costs = sizes.map(|size| {
        let served = bench.serve(&size.scenario());
        bench.each(|build| measure::typical(3, &mut build.on(&served, &["check"]), 0, bench.limit))
    });
    let mut rows = |what: &str, unit: Unit, pick: fn(&Cost) -> f64| {
        let [few, many] = costs.each_ref().map(|costs| of(costs, pick));
        let growth = many.iter().zip(&few).map(|(many, few)| ratio(many, few)).collect();
        for (size, figures) in sizes.iter().zip([few, many]) {
            table.row(format!("`check` on the built-in side, {size}: {what}"), unit, Target::None, figures);
        }
        table.row(format!("Ten times the cluster: {what}"), Unit::Times, Target::AtMost(11.0), growth);
    };
    rows("CPU time", Unit::Seconds, |cost| cost.cpu);
    rows("peak memory", Unit::Megabytes, |cost| cost.megabytes);
}

pub fn rehearse(bench: &Bench, table: &mut Table) {
    let size = bench.size(300);
    let mut scenario = size.scenario();
    scenario["playbook"]["soak"] = "2m".into();
    let served = bench.serve(&scenario);
    let costs = bench.each(|build| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("cluster.snapshot");
        measure::once(build.on(&served, &["snapshot", "--out"]).arg(&file), 0, bench.limit)?;
        measure::once(build.on(&served, &["rehearse", "--snapshot"]).arg(&file), 0, bench.limit)
    });
    let measure = format!("`rehearse --snapshot`, {size}: wall time");
    table.row(measure, Unit::Seconds, Target::Under(10.0), of(&costs, |cost| cost.wall));
}
