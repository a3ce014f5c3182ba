//! Finds a cluster's state directory by the ARN and creation time in its journals, whatever the directory is called.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ekslift_adapters::store::{StateDir, Store};
use ekslift_core::journal::{HaltRequest, Record, merge};
use ekslift_model::RunId;
use ekslift_model::aws::Identity;
use ekslift_model::journal::{During, StoreError};
use ekslift_model::upgrade::RecordedWaiver;
use ekslift_playbook::ClusterSettings;

use crate::Error;

/// The state directories that may be a playbook's, each with the clusters that it has runs of.
pub struct Directories<'a> {
    root: PathBuf,
    settings: &'a ClusterSettings,
    found: Vec<(StateDir, Vec<Identity>)>,
}

fn identity_of_run(dir: &StateDir, run: &RunId) -> Option<Identity> {
    Some(dir.first_record::<Record>(run).ok()??.event.opening()?.summary.identity.clone())
}

/// The cluster of the directory's last run.
pub fn identity_of(dir: &StateDir) -> Option<Identity> {
    dir.runs().ok()?.iter().rev().find_map(|run| identity_of_run(dir, run))
}

impl<'a> Directories<'a> {
    pub fn in_root(root: &Path, settings: &'a ClusterSettings) -> Self {
        let with_clusters = |dir: StateDir| {
            let mut clusters = Vec::<Identity>::new();
            for cluster in dir.runs().unwrap_or_default().iter().filter_map(|run| identity_of_run(&dir, run))
            {
                clusters.retain(|known| !known.is_same_cluster(&cluster));
                clusters.push(cluster);
            }
            (dir, clusters)
        };
        // If the root cannot be read, using the directory reports why.
        let found =
            StateDir::all_named(root, &settings.name).unwrap_or_default().into_iter().map(with_clusters);
        Self { root: root.into(), settings, found: found.collect() }
    }

    /// The clusters with runs here that the playbook could mean. Of those with one ARN, only the newest can exist.
    pub fn candidates(&self, region: Option<&str>) -> Vec<&Identity> {
        let (region, account) =
            (self.settings.region.as_deref().or(region), self.settings.account.as_deref());
        let fits = |it: &&Identity| {
            region.is_none_or(|region| region == it.region())
                && account.is_none_or(|account| account == it.account())
        };
        let mut clusters: Vec<_> =
            self.found.iter().flat_map(|(_, clusters)| clusters).filter(fits).collect();
        clusters.sort_by_key(|it| it.created_at);
        clusters.into_iter().map(|it| (&it.arn, it)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// The directory for a cluster that has no runs here and cannot be asked for its identity. It can hold waivers.
    pub fn by_name(&self) -> StateDir {
        let ClusterSettings { name, region, account, .. } = self.settings;
        let parts = [Some(&**name), region.as_deref(), account.as_deref()];
        self.unused(&parts.into_iter().flatten().collect::<Vec<_>>().join("."), "unknown")
    }

    /// `name` itself, unless another cluster's runs are there.
    fn unused(&self, name: &str, suffix: &str) -> StateDir {
        let path = self.root.join(name);
        let is_taken = self.found.iter().any(|(dir, clusters)| dir.path() == path && !clusters.is_empty());
        StateDir::new(if is_taken { self.root.join(format!("{name}.{suffix}")) } else { path })
    }

    /// The directories that have runs of this cluster, the one with a live runner last.
    pub fn holding(&self, cluster: &Identity) -> Vec<&(StateDir, Vec<Identity>)> {
        let mut holding: Vec<_> =
            self.found.iter().filter(|(_, all)| all.iter().any(|it| it.is_same_cluster(cluster))).collect();
        holding.sort_by_key(|(dir, _)| (dir.runner_alive(), dir.runs().unwrap_or_default().pop()));
        holding
    }

    /// The cluster's one directory. Earlier releases named a directory after the playbook, so one cluster's runs may
    /// be spread over several, or share one with another cluster's. Those are sorted out first.
    pub fn of(&self, cluster: &Identity) -> Result<StateDir, Error> {
        let dir = match self.holding(cluster)[..] {
            [] => {
                // A directory whose journal cannot be read must be repaired or refused, and not passed over.
                let named = self.by_name();
                let is_unreadable =
                    named.runs().map_or(true, |runs| !runs.is_empty()) || named.path().join("sled").exists();
                if is_unreadable { named } else { self.unused(&cluster.label(), &cluster.created()) }
            }
            [(dir, clusters)] if clusters.len() == 1 => dir.clone(),
            // A runner of an earlier release may be at work there.
            [.., (dir, _)] if self.found.iter().any(|(dir, _)| dir.runner_alive()) => dir.clone(),
            _ => {
                self.sort_out()?;
                let sorted = Directories::in_root(&self.root, self.settings);
                sorted.holding(cluster).pop().map_or_else(|| self.by_name(), |(dir, _)| dir.clone())
            }
        };
        self.adopt_waivers(&dir)?;
        Ok(dir)
    }

    /// Moves in the waivers that were given before the cluster's identity was known.
    fn adopt_waivers(&self, dir: &StateDir) -> Result<(), StoreError> {
        let named = self.by_name();
        for waiver in named
            .waivers::<RecordedWaiver>()
            .unwrap_or_default()
            .iter()
            .filter(|_| named.path() != dir.path())
        {
            dir.keep_waiver(waiver)?;
            named.remove_waiver(&waiver.key())?;
        }
        Ok(())
    }

    /// Gives each cluster that is spread or mixed a new directory with all its runs. The old directories go to
    /// `.migrated` last, so that after a crash this only happens again.
    fn sort_out(&self) -> Result<(), Error> {
        let is_tidy = |clusters: &[Identity]| {
            clusters.len() <= 1 && clusters.iter().all(|it| self.holding(it).len() == 1)
        };
        let untidy = self.found.iter().filter(|(_, clusters)| !is_tidy(clusters));
        let old: Vec<Store> = untidy.map(|(dir, _)| dir.open()).collect::<Result<_, _>>()?;
        let mut clusters = BTreeMap::<_, BTreeMap<RunId, Vec<&Store>>>::new();
        for store in &old {
            for run in store.folder().runs()? {
                let cluster = identity_of_run(store.folder(), &run)
                    .map(|it| format!("{}.{}", it.label(), it.created()));
                clusters.entry(cluster.unwrap_or_default()).or_default().entry(run).or_default().push(store);
            }
        }
        for (name, runs) in &clusters {
            let draft = tempfile::Builder::new()
                .prefix(".draft")
                .tempdir_in(&self.root)
                .during("write in", &self.root)?;
            let dir = StateDir::new(draft.path());
            gather(&dir, runs)?;
            dir.move_to(&self.root, name)?;
        }
        for dir in old.iter().map(Store::folder) {
            dir.move_to(
                &self.root.join(".migrated"),
                &dir.path().file_name().unwrap_or_default().to_string_lossy(),
            )?;
        }
        Ok(())
    }
}

/// Copies runs into a new directory with their evidence, their waivers and any request to halt them.
fn gather(dir: &StateDir, runs: &BTreeMap<RunId, Vec<&Store>>) -> Result<(), Error> {
    let mut journals = Vec::new();
    for (run, sources) in runs {
        let copies: Vec<Vec<Record>> =
            sources.iter().map(|source| source.records(run)).collect::<Result<_, _>>()?;
        journals.push((run, sources, merge(&copies)));
    }
    journals.sort_by_key(|(_, _, records)| records.last().map(|record| record.at));
    let mut store = dir.open()?;
    for (run, sources, records) in journals {
        records.iter().try_for_each(|record| store.append(run, record))?;
        let evidence = ekslift_core::machine::Run::replay(&records)?.evidence;
        for source in sources.iter().map(|source| source.folder()) {
            for content in evidence.iter().filter_map(|item| source.evidence(&item.digest).ok()) {
                store.keep_evidence(&content)?;
            }
            source.waivers()?.iter().try_for_each(|waiver| dir.keep_waiver(waiver))?;
            let request = source.halt_request::<HaltRequest>()?.filter(|request| request.run == *run);
            request.iter().try_for_each(|request| dir.request_halt(request))?;
        }
    }
    Ok(())
}
