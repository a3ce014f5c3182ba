//! Has another cluster been through this upgrade, long enough ago, and with the same versions?

use super::{Check, Subject};
use crate::model::*;
use crate::playbook::{RequiredRun, addon_key, class_key, group_key};

pub const REQUIRED_RUN: Check = Check::blocking("required-run", required_runs)
    .finds(
        "With `requires`: a bundle that is missing or does not verify, or whose run is of the wrong cluster or target, \
         is unfinished or too young, or proved other versions than this run would install. It warns of what that run lacked",
    )
    .all_well("the playbook requires no run elsewhere")
    .again_before(&[Phase::AddonCompat, Phase::AddonUpdate, Phase::KarpenterDrift, Phase::NodeGroups]);

fn required_runs(subject: &Subject) -> Seen<Vec<Finding>> {
    let mut findings = Vec::new();
    for required in &subject.playbook.requires {
        let file = required.file_name();
        let proof = match subject.seen.proof(&required.evidence)? {
            Ok(proof) => misfit(subject, required, proof)?.map_or(Ok(proof), Err),
            Err(unfit) => Err(unfit.clone()),
        };
        let proof = match proof {
            Ok(proof) => proof,
            Err(Unfit { message, fix }) => {
                findings.push(Finding::block(file, message, fix));
                continue;
            }
        };
        let verified =
            format!("{} was verified on {} at {}", proof.cluster, proof.to, moment(proof.verified_at));
        let ripe_at = proof.verified_at.saturating_add(required.min_age).unwrap_or(jiff::Timestamp::MAX);
        findings.push(match subject.now < ripe_at {
            // An object of its own, so that a waiver of the age covers nothing else.
            true => Finding::block(
                format!("{file}/min_age"),
                format!("{verified}, and `min_age` is {}", span(required.min_age)),
                format!(
                    "it is old enough at {}, in {}",
                    moment(ripe_at),
                    span(ripe_at.duration_since(subject.now).unsigned_abs())
                ),
            ),
            false => Finding::pass(&file, verified),
        });
        if proof.to == subject.playbook.to {
            let promote =
                format!("`ekslift promote {} --write`", shell_word(&required.evidence.to_string_lossy()));
            let comparison = Comparison { subject, proof, fix: format!("{promote} pins what it proved") };
            findings.extend([comparison.addons()?, comparison.classes()?, comparison.groups()?].concat());
        }
    }
    Ok(findings)
}

fn misfit(subject: &Subject, required: &RequiredRun, proof: &Proof) -> Seen<Option<Unfit>> {
    let Journey { from, to } = subject.playbook.whole_way();
    let unfit = |message: String, fix: &str| Some(Unfit { message, fix: fix.into() });
    Ok(if required.digest.is_some_and(|wanted| proof.digest != Some(wanted)) {
        let found = proof.digest.map(|digest| digest.to_string()).unwrap_or_default();
        unfit(
            format!("its digest is sha256:{found}, not the one that the playbook gives"),
            "fetch the bundle that was reviewed, or correct `digest`",
        )
    } else if let Some(wanted) = required.cluster.as_ref().filter(|wanted| **wanted != proof.cluster) {
        unfit(
            format!("it shows a run of {}, and the playbook requires one of {wanted}", proof.cluster),
            "export the right run, or correct `cluster`",
        )
    } else if proof.to != to && !(from < proof.to && proof.to < to && reaches(subject, to)?) {
        Some(proof.other_target(to))
    } else {
        proof.own_run(&subject.seen.cluster()?.identity)
    })
}

/// A run to a minor on the way counts only beside one to the last.
fn reaches(subject: &Subject, to: Minor) -> Seen<bool> {
    let proofs = all_seen(subject.playbook.requires.iter().map(|it| subject.seen.proof(&it.evidence)))?;
    Ok(proofs.into_iter().flatten().any(|proof| proof.to == to))
}

/// What this run would install, against what the other proved.
struct Comparison<'a> {
    subject: &'a Subject<'a>,
    proof: &'a Proof,
    fix: String,
}

impl Comparison<'_> {
    fn other(&self, key: String, ours: impl std::fmt::Display, theirs: impl std::fmt::Display) -> Finding {
        let message = format!("this run would install {ours}, and {} proved {theirs}", self.proof.cluster);
        Finding::block(key, message, &self.fix)
    }

    fn unproven(&self, key: String, why: String) -> Finding {
        Finding::warn(
            key,
            format!("unproven: {why}"),
            format!("try it in {} first, or watch it here", self.proof.cluster),
        )
    }

    fn addons(&self) -> Seen<Vec<Finding>> {
        let (subject, Proof { cluster, to, after, passed, .. }) = (self.subject, self.proof);
        let running = subject.running()?;
        let mut findings = Vec::new();
        for (name, addon) in subject.seen.addons()? {
            let (key, Ok(plan)) = (addon_key(name), subject.addon_plan(name, running)?) else { continue };
            let Some((proven, passed)) = after.addons.get(name).zip(passed.get(name)) else {
                findings.push(self.unproven(key, format!("{cluster} does not have this add-on")));
                continue;
            };
            let steps = plan.route.before.iter().chain(&plan.route.after);
            let untried = all_of(steps.filter(|version| !passed.contains(*version)));
            let tried_way = || -> Seen<_> {
                let catalogue = subject.seen.catalogue(name)?.only(passed.iter().chain([&addon.version]));
                Ok(catalogue.route(name, &addon.version, proven, running, *to))
            };
            findings.push(if plan.target == addon.version && plan.target > *proven {
                self.unproven(key, format!("it stays on {}, and {cluster} has {proven}", plan.target))
            } else if plan.target != *proven {
                self.other(key, &plan.target, proven)
            } else if untried.is_empty() {
                continue;
            } else if !subject.playbook.has_next_hop() && tried_way()?.is_some() {
                // Only the last hop has a `via` to mend this with.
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

    fn classes(&self) -> Seen<Vec<Finding>> {
        let mut findings = Vec::new();
        for class in self.subject.seen.classes_in_use()? {
            let (key, ours) = (class_key(&class.name), self.subject.target_images(class)?);
            // `node-image` reports that.
            let Some(first) = ours.first() else { continue };
            match self.proof.images_like(&class.name, first.release().map(|release| release.family)) {
                Err(why) => findings.push(self.unproven(key, why)),
                Ok(theirs) => {
                    let is_proven = |image: &Image| theirs.iter().any(|it| it.edition() == image.edition());
                    let is_comparable =
                        |image: &&Image| theirs.iter().any(|it| it.platform.arch == image.platform.arch);
                    if !ours.iter().any(is_proven) || !ours.iter().filter(is_comparable).all(is_proven) {
                        findings.push(self.other(key, editions(&ours), editions(theirs.iter().copied())));
                    }
                }
            }
        }
        Ok(findings)
    }

    fn groups(&self) -> Seen<Vec<Finding>> {
        let mut findings = Vec::new();
        for group in self.subject.seen.node_groups()? {
            if !self.subject.group_is_behind(group)? {
                continue;
            }
            let key = group_key(&group.name);
            let theirs = self.proof.release_like(&group.name, &AmiType::of(group));
            findings.push(match (self.subject.exact_group_target(group)?, theirs) {
                (None, _) => continue,
                (Some(GroupImage::Template { .. }), _) => {
                    self.unproven(key, "it boots a custom AMI, which has no release to compare".into())
                }
                (_, Err(why)) => self.unproven(key, why),
                (Some(GroupImage::Eks { release: Some(ours), .. }), Ok(theirs)) if ours == theirs => continue,
                (Some(GroupImage::Eks { release, .. }), Ok(theirs)) => {
                    self.other(key, release.as_deref().unwrap_or("the newest release"), theirs)
                }
            });
        }
        Ok(findings)
    }
}
