//! Has another cluster been through this upgrade, long enough ago, and with the same versions?

use ekslift_model::aws::{Ami, AmiType, GroupAmi, editions};
use ekslift_model::text::{all_of, moment, shell_word, span};
use ekslift_model::upgrade::{Finding, InputError, Journey, Phase, Proof};
use ekslift_model::{Minor, ReadResult, all_read};
use ekslift_playbook::{RequiredRun, addon_key, class_key, group_key};

use super::Check;
use crate::target::DesiredState;

pub const REQUIRED_RUN: Check = Check::blocking("required-run", required_runs)
    .finds(
        "With `requires`: a bundle that is missing or does not verify, or whose run is of the wrong cluster or target, \
         is unfinished or too young, or proved other versions than this run would install. It warns of what that run lacked",
    )
    .pass_message("the playbook requires no run elsewhere")
    .again_before(&[Phase::AddonCompat, Phase::AddonUpdate, Phase::KarpenterDrift, Phase::NodeGroups]);

fn required_runs(desired: &DesiredState) -> ReadResult<Vec<Finding>> {
    let mut findings = Vec::new();
    for required in &desired.playbook.requires {
        let file = required.file_name();
        let proof = match desired.seen.proof(&required.evidence)? {
            Ok(proof) => mismatch(desired, required, proof)?.map_or(Ok(proof), Err),
            Err(error) => Err(error.clone()),
        };
        let proof = match proof {
            Ok(proof) => proof,
            Err(InputError { message, fix }) => {
                findings.push(Finding::block(file, message, fix));
                continue;
            }
        };
        let verified =
            format!("{} was verified on {} at {}", proof.cluster, proof.to, moment(proof.verified_at));
        let old_enough_at =
            proof.verified_at.saturating_add(required.min_age).unwrap_or(jiff::Timestamp::MAX);
        findings.push(match desired.now < old_enough_at {
            // The age has its own finding object, so that a waiver of the age covers nothing else.
            true => Finding::block(
                format!("{file}/min_age"),
                format!("{verified}, and `min_age` is {}", span(required.min_age)),
                format!(
                    "it is old enough at {}, in {}",
                    moment(old_enough_at),
                    span(old_enough_at.duration_since(desired.now).unsigned_abs())
                ),
            ),
            false => Finding::pass(&file, verified),
        });
        if proof.to == desired.playbook.to {
            let promote =
                format!("`ekslift promote {} --write`", shell_word(&required.evidence.to_string_lossy()));
            let comparison = Comparison { desired, proof, fix: format!("{promote} pins what it proved") };
            findings.extend([comparison.addons()?, comparison.classes()?, comparison.groups()?].concat());
        }
    }
    Ok(findings)
}

fn mismatch(desired: &DesiredState, required: &RequiredRun, proof: &Proof) -> ReadResult<Option<InputError>> {
    let Journey { from, to } = desired.playbook.whole_upgrade();
    let error = |message: String, fix: &str| Some(InputError::new(message, fix));
    Ok(if required.digest.is_some_and(|wanted| proof.digest != Some(wanted)) {
        let found = proof.digest.map(|digest| digest.to_string()).unwrap_or_default();
        error(
            format!("its digest is sha256:{found}, not the one that the playbook gives"),
            "fetch the bundle that was reviewed, or correct `digest`",
        )
    } else if let Some(wanted) = required.cluster.as_ref().filter(|wanted| **wanted != proof.cluster) {
        error(
            format!("it shows a run of {}, and the playbook requires one of {wanted}", proof.cluster),
            "export the right run, or correct `cluster`",
        )
    } else if proof.to != to && !(from < proof.to && proof.to < to && reaches(desired, to)?) {
        Some(proof.other_target(to))
    } else {
        proof.own_run(&desired.seen.cluster()?.identity)
    })
}

/// Whether a required run reached `to`. A run to an intermediate minor counts only beside one to the final target.
fn reaches(desired: &DesiredState, to: Minor) -> ReadResult<bool> {
    let proofs = all_read(desired.playbook.requires.iter().map(|it| desired.seen.proof(&it.evidence)))?;
    Ok(proofs.into_iter().flatten().any(|proof| proof.to == to))
}

/// Compares the versions that this run would install with those that the other cluster's run verified.
struct Comparison<'a> {
    desired: &'a DesiredState<'a>,
    proof: &'a Proof,
    fix: String,
}

impl Comparison<'_> {
    fn other(&self, key: String, ours: impl std::fmt::Display, theirs: impl std::fmt::Display) -> Finding {
        let message = format!("this run would install {ours}, and {} proved {theirs}", self.proof.cluster);
        Finding::block(key, message, self.fix.as_str())
    }

    fn unproven(&self, key: String, why: String) -> Finding {
        Finding::warn(
            key,
            format!("unproven: {why}"),
            format!("try it in {} first, or watch it here", self.proof.cluster),
        )
    }

    fn addons(&self) -> ReadResult<Vec<Finding>> {
        let (desired, Proof { cluster, to, after, passed, .. }) = (self.desired, self.proof);
        let running = desired.running()?;
        let mut findings = Vec::new();
        for (name, addon) in desired.seen.addons()? {
            let (key, Ok(plan)) = (addon_key(name), desired.addon_plan(name, running)?) else { continue };
            let Some((proven, passed)) = after.addons.get(name).zip(passed.get(name)) else {
                findings.push(self.unproven(key, format!("{cluster} does not have this add-on")));
                continue;
            };
            let steps = plan.route.before.iter().chain(&plan.route.after);
            let untried = all_of(steps.filter(|version| !passed.contains(*version)));
            let tried_way = || -> ReadResult<_> {
                let catalogue = desired.seen.catalogue(name)?.only(passed.iter().chain([&addon.version]));
                Ok(catalogue.route(name, &addon.version, proven, running, *to))
            };
            findings.push(if plan.target == addon.version && plan.target > *proven {
                self.unproven(key, format!("it stays on {}, and {cluster} has {proven}", plan.target))
            } else if plan.target != *proven {
                self.other(key, &plan.target, proven)
            } else if untried.is_empty() {
                continue;
            } else if !desired.playbook.has_next_hop() && tried_way()?.is_some() {
                // Block only on the last hop, the only one whose playbook has a `via` to choose the path with.
                self.other(key, format!("{untried} on the way"), "a way without that")
            } else {
                self.unproven(
                    key,
                    format!(
                        "its way from {} leads through {untried}, which {cluster} never ran",
                        addon.version
                    ),
                )
            });
        }
        Ok(findings)
    }

    fn classes(&self) -> ReadResult<Vec<Finding>> {
        let mut findings = Vec::new();
        for class in self.desired.seen.classes_in_use()? {
            let (key, ours) = (class_key(&class.name), self.desired.target_amis(class)?);
            // `node-image` reports an EC2NodeClass with no target AMI.
            let Some(first) = ours.first() else { continue };
            match self.proof.matching_amis(&class.name, first.release().map(|release| release.family)) {
                Err(why) => findings.push(self.unproven(key, why)),
                Ok(theirs) => {
                    let is_proven = |ami: &Ami| theirs.iter().any(|it| it.edition() == ami.edition());
                    let is_comparable =
                        |ami: &&Ami| theirs.iter().any(|it| it.platform.arch == ami.platform.arch);
                    if !ours.iter().any(is_proven) || !ours.iter().filter(is_comparable).all(is_proven) {
                        findings.push(self.other(key, editions(&ours), editions(theirs.iter().copied())));
                    }
                }
            }
        }
        Ok(findings)
    }

    fn groups(&self) -> ReadResult<Vec<Finding>> {
        let mut findings = Vec::new();
        for group in self.desired.seen.node_groups()? {
            if !self.desired.group_is_behind(group)? {
                continue;
            }
            let key = group_key(&group.name);
            let theirs = self.proof.release_like(&group.name, &AmiType::of(group));
            findings.push(match (self.desired.exact_group_target(group)?, theirs) {
                (None, _) => continue,
                (Some(GroupAmi::Template { .. }), _) => {
                    self.unproven(key, "it boots a custom AMI, which has no release to compare".into())
                }
                (_, Err(why)) => self.unproven(key, why),
                (Some(GroupAmi::Eks { release: Some(ours), .. }), Ok(theirs)) if ours == theirs => continue,
                (Some(GroupAmi::Eks { release, .. }), Ok(theirs)) => {
                    self.other(key, release.as_deref().unwrap_or("the newest release"), theirs)
                }
            });
        }
        Ok(findings)
    }
}
