//! One record from several state directories: through the state store, and on one machine.

use std::path::Path;

use ekslift_adapters::aws::Bucket;
use ekslift_adapters::store::StateDir;
use ekslift_core::checks::access::statements;
use ekslift_core::history::RunHistory;
use ekslift_core::journal::{Event, Record};
use ekslift_core::status::State;
use ekslift_model::upgrade::Phase;
use ekslift_report::bundle;
use ekslift_runner::{Archive, Directories, StoreFolder};

use super::world::{Command, Hands, World, simulate};
use super::{bump, runbook, wave};
use crate::Exit;

/// The first is killed during the control-plane upgrade, the second in a wave, and the third finishes.
async fn three_holders(world: &mut World) -> [World; 3] {
    let mut holders = [(); 3].map(|()| world.colleague());
    holders[0].on(bump, Hands::kill);
    holders[0].give(Command::RUN).await.was_killed();
    holders[1].on(wave(2), Hands::kill);
    holders[1].give(Command::TAKE_OVER).await.was_killed();
    holders[2].give(Command::TAKE_OVER).await.exits(Exit::Done);
    holders
}

fn completed(records: &[Record]) -> Vec<Phase> {
    let completed =
        |event: &Event| if let Event::PhaseCompleted { phase, .. } = event { Some(*phase) } else { None };
    records.iter().filter_map(|record| completed(&record.event)).collect()
}

#[test]
fn the_copies_of_three_holders_make_one_bundle_in_whatever_order_they_arrive() {
    simulate(runbook(), async |world| {
        let (holders, home, bucket) =
            (three_holders(world).await, tempfile::tempdir().unwrap(), Bucket::in_memory());
        let run = holders[0].run().unwrap();
        // A machine that only looked at the finished run must not count as a holder.
        let mut onlooker = world.colleague();
        onlooker.give(Command::RUN).await.exits(Exit::Done);
        for (name, machine) in [("c", &holders[2]), ("d", &onlooker), ("a", &holders[0]), ("b", &holders[1])]
        {
            let dir = machine.save_to(&home.path().join(name));
            StoreFolder::of(bucket.clone(), &run.identity).await.unwrap().fill_from(&dir).await.unwrap();
        }

        let settings = "state_store: s3://upgrades/eks";
        let playbook = ekslift_playbook::parse("playbook", (world.sim.playbook() + settings).as_bytes(), &[]);
        let policy = statements(&playbook.unwrap().playbook);
        let writing = policy.iter().find(|it| it.actions == ["s3:PutObject"]).unwrap();
        for key in bucket.list(&run.identity.label()).await.unwrap() {
            let arn = format!("arn:aws:s3:::upgrades/eks/{key}");
            assert!(arn.starts_with(writing.resources[0].trim_end_matches('*')), "{writing:?} omits {arn}");
        }

        let store = StoreFolder::newest(bucket, &run.identity.label()).await.unwrap();
        let archive = Archive { dir: StateDir::new(home.path().join("fresh")), store: Some(store) };
        assert_eq!(archive.runs().unwrap(), std::slice::from_ref(&run.id));
        let chain = archive.chain(&run.id).await.unwrap();
        let records: Vec<Record> = chain.records().unwrap();
        assert_eq!(records.len(), holders.iter().map(World::records_kept).sum::<usize>());
        assert_eq!(completed(&records), Phase::UPGRADE);

        let digests = holders.iter().flat_map(|it| it.run().unwrap().evidence).map(|item| item.digest);
        let evidence = archive.fetch(digests).await.unwrap();
        let mut history = RunHistory::of(records, false, |digest| evidence.get(digest).cloned()).unwrap();
        history.head = chain.head();
        let verified = bundle::verify(&bundle::pack(&history, &chain).unwrap()[..], 0).ok().unwrap();
        assert_eq!(
            (verified.run_history.status.state, verified.manifest.lost),
            (State::Done, Default::default())
        );
        let mut folders: Vec<_> = history.evidence.iter().map(|kept| kept.place().0.to_owned()).collect();
        folders.dedup();
        assert_eq!(
            folders,
            Vec::from_iter((1..).zip(Phase::UPGRADE).map(|(n, phase)| format!("{n:02}-{phase}")))
        );
    });
}

fn names(root: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        root.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn directories_that_were_named_after_the_playbook_are_sorted_by_cluster() {
    let root = tempfile::tempdir().unwrap();
    let mut staging = runbook();
    staging.cluster.account = "444455556666".into();
    let (prod, settings) = simulate(runbook(), async |world| {
        let holders = three_holders(world).await;
        for (holder, name) in holders.iter().zip(["demo.eu-west-1", "demo", "demo.eu-west-1.111122223333"]) {
            holder.save_to(&root.path().join(name));
        }
        (holders[0].run().unwrap(), world.playbook.cluster.clone())
    });
    let staging = simulate(staging, async |world| {
        world.finish_with(Command::RUN).await;
        world.save_to(&root.path().join("demo"));
        world.run().unwrap()
    });

    for run in [&prod, &staging] {
        let dir = Directories::in_root(root.path(), &settings).of(&run.identity).unwrap();
        assert_eq!(dir.runs().unwrap(), std::slice::from_ref(&run.id));
        let records: Vec<Record> = dir.records(&run.id).unwrap();
        assert_eq!(completed(&records), Phase::UPGRADE);
        let history = RunHistory::of(records, false, |digest| Some(dir.evidence(digest).unwrap())).unwrap();
        assert_eq!(history.status.state, State::Done);
    }
    assert_eq!(names(root.path()).len(), 3);
    assert_eq!(
        names(&root.path().join(".migrated")),
        ["demo", "demo.eu-west-1", "demo.eu-west-1.111122223333"]
    );
}
