//! Whether, and how well, a pod goes on a host.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::board::{Verdict, Verdicts};
use super::tally::Tally;
use super::{Board, Judge, Site};
use crate::Kind;
use crate::objects::{
    Effect, NodeRule, Objects, Pod, PodConstraints, PodRule, Port, claims_of, id_of, keys, text,
};

/// The scheduling filter and score for one pod. It can be reused for a run of like pods, as long as each is placed
/// through it and nothing else moves.
pub struct Fit<'a> {
    pub needs: &'a PodConstraints,
    /// Karpenter first tries to meet each preference as if it were required.
    pub requires_preferences: bool,
    /// Whether to treat a `PreferNoSchedule` taint as a hard rule.
    pub avoids_soft_taints: bool,
    verdicts: Option<Verdicts>,
    volumes: Vec<NodeRule>,
    tallies: Vec<Tally<'a>>,
}

impl<'a> Fit<'a> {
    pub fn new(board: &Board<'a>, pod: &'a Pod) -> Self {
        let needs = &*pod.needs;
        let mut volumes = volume_rules(pod, board.objects);
        // Karpenter takes a volume that is tied to one node to be no reason to stay.
        volumes.retain(|rule| board.judge == Judge::Scheduler || !rule.names_nodes);
        let mut fit = Self {
            needs,
            requires_preferences: false,
            avoids_soft_taints: false,
            verdicts: board.verdicts(needs),
            volumes,
            tallies: Vec::new(),
        };
        fit.tallies = needs.rules.iter().map(|rule| fit.tally(board, rule)).collect();
        fit.tallies.extend(repulsions(board, needs));
        fit
    }

    /// Whether the site meets all of the pod's hard constraints.
    pub fn admits(&self, board: &Board<'a>, site: Site) -> bool {
        self.has_room(board, site)
            && self.suits(board, site)
            && self.agrees(board, site, &board.hosts[site.host].ports)
    }

    pub fn has_room(&self, board: &Board<'a>, site: Site) -> bool {
        board.hosts[site.host].free.holds(&self.needs.resources)
    }

    /// Whether the node's labels and taints allow the pod.
    pub fn suits(&self, board: &Board<'a>, site: Site) -> bool {
        let verdict = self.verdict(board, site);
        verdict.selected
            && verdict.tolerated
            && !(self.avoids_soft_taints && verdict.discouraged)
            && (verdict.favourite || !self.requires_preferences)
    }

    /// Whether the pod's host ports, volumes, affinities and spreads allow this site.
    pub fn agrees(&self, board: &Board<'a>, site: Site, taken: &[Port]) -> bool {
        let is_met = |tally: &Tally<'a>| {
            (tally.weight.is_some() && !self.requires_preferences)
                || tally.allows(board.domain(site, tally.key))
        };
        // CSI drivers have their own zone labels, which a node gets only once the driver runs, so use the standard one.
        let value_of =
            |key: &str| board.value_of(site, if key.ends_with("/zone") { keys::ZONE } else { key });
        !self.clashes_with(taken)
            && self.volumes.iter().all(|volume| volume.matches_with(value_of))
            && self.tallies.iter().all(is_met)
    }

    pub fn clashes_with(&self, taken: &[Port]) -> bool {
        self.needs.ports.iter().any(|port| taken.iter().any(|taken| port.clashes_with(taken)))
    }

    /// Whether a `PreferNoSchedule` taint asks it to stay away.
    pub fn is_discouraged(&self, board: &Board<'a>, site: Site) -> bool {
        self.verdict(board, site).discouraged
    }

    /// Lower is better: how little its preferences are met, and then how crowded its spreads are there.
    pub fn dislike(&self, board: &Board<'a>, site: Site) -> (Reverse<i64>, i64) {
        let (mut liking, mut crowding) = (i64::from(self.verdict(board, site).preference), 0);
        for tally in &self.tallies {
            let count = || tally.count(board.domain(site, tally.key));
            match (tally.effect, tally.weight) {
                (Effect::Attracts, Some(weight)) => liking += weight * count(),
                (Effect::Repels, Some(weight)) => liking -= weight * count(),
                (Effect::Spreads { .. }, weight) if weight.is_some() || board.judge == Judge::Karpenter => {
                    crowding += count()
                }
                _ => {}
            }
        }
        (Reverse(liking), crowding)
    }

    /// The labels whose value at its site has to be settled once it is placed.
    pub fn topology_keys(&self) -> impl Iterator<Item = &'a str> {
        self.tallies.iter().map(|tally| tally.key).filter(|key| *key != keys::HOSTNAME)
    }

    /// How many pods that are like it each host has.
    pub fn siblings(&self, board: &Board<'a>) -> BTreeMap<usize, i64> {
        let mut siblings = BTreeMap::new();
        if let Some(cohort) = board.objects.ledger.cohorts.get(self.needs.key) {
            board.whereabouts(cohort, false, |site, pods| *siblings.entry(site.host).or_default() += pods);
        }
        siblings
    }

    pub fn place(&mut self, board: &mut Board<'a>, site: Site) {
        board.put(self.needs, site.host);
        for tally in self.tallies.iter_mut().filter(|tally| tally.counts_self) {
            tally.add(board.domain(site, tally.key), 1);
            tally.settle();
        }
    }

    fn verdict(&self, board: &Board<'a>, site: Site) -> Verdict {
        let Some(known) = self.verdicts.as_ref().and_then(|verdicts| verdicts.get(site.profile)) else {
            return board.verdict(self.needs, site);
        };
        let verdict = known.get().unwrap_or_else(|| board.verdict(self.needs, site));
        known.set(Some(verdict));
        verdict
    }

    fn tally(&self, board: &Board<'a>, rule: &'a PodRule) -> Tally<'a> {
        let needs = self.needs;
        let selects = |rule: &PodRule, other: &PodConstraints| {
            rule.selects(&needs.namespace, other, |name| board.labels_of_namespace(name))
        };
        // To the scheduler, a neighbour has to meet all the required terms at once.
        let is_joint = board.judge == Judge::Scheduler && rule.is_required(Effect::Attracts);
        let joint = || needs.rules.iter().filter(move |rule| is_joint && rule.is_required(Effect::Attracts));
        let is_about =
            |other: &PodConstraints| selects(rule, other) && joint().all(|rule| selects(rule, other));

        let mut tally = Tally::new(&rule.key, rule.effect, rule.weight);
        tally.counts_self = is_about(needs);
        let spreads = matches!(rule.effect, Effect::Spreads { .. });
        let cohorts = rule.pods.iter().flat_map(|pods| board.objects.ledger.cohorts.near(pods));
        for cohort in cohorts.filter(|cohort| is_about(&cohort.needs)) {
            board.whereabouts(cohort, board.judge == Judge::Scheduler && !spreads, |site, pods| {
                if self.takes_part(board, rule, site) {
                    tally.add(board.domain(site, &rule.key), pods);
                }
            });
        }
        if spreads {
            tally.domains = self.domains_of(board, rule);
        }
        tally.settle();
        tally
    }

    /// Whether a node counts toward a topology spread. By default, tainted and cordoned nodes do count.
    fn takes_part(&self, board: &Board<'a>, rule: &PodRule, site: Site) -> bool {
        let Effect::Spreads { heeds_selector, heeds_taints, .. } = rule.effect else { return true };
        let verdict = self.verdict(board, site);
        let is_peer = |other: &&PodRule| {
            matches!(other.effect, Effect::Spreads { .. })
                && other.weight == rule.weight
                && other.key != rule.key
        };
        (verdict.selected || !heeds_selector)
            && (verdict.tolerated || !heeds_taints)
            && self.needs.rules.iter().filter(is_peer).all(|other| board.domain(site, &other.key).is_some())
    }

    fn domains_of(&self, board: &Board<'a>, rule: &'a PodRule) -> usize {
        let takes_part =
            |profile: usize| self.takes_part(board, rule, Site { host: board.hosts.len(), profile });
        match (rule.key == keys::HOSTNAME, board.judge) {
            // Karpenter could always launch one more node.
            (true, Judge::Karpenter) => usize::MAX,
            _ if self.verdicts.is_none() => {
                let sites = (0..board.hosts.len()).filter_map(|host| board.site(host));
                let sites = sites.filter(|site| self.takes_part(board, rule, *site));
                sites.filter_map(|site| board.domain(site, &rule.key)).collect::<BTreeSet<_>>().len()
            }
            (true, _) => {
                let hosts = board.profiles.iter().map(|(_, hosts)| *hosts).enumerate();
                hosts
                    .filter(|&(profile, hosts)| hosts > 0 && takes_part(profile))
                    .map(|(_, hosts)| hosts)
                    .sum()
            }
            (false, _) => {
                let domains = board.profiles_by(&rule.key);
                domains.iter().filter(|profiles| profiles.iter().copied().any(&takes_part)).count()
            }
        }
    }
}

/// Where other pods' anti-affinity keeps such a pod out.
fn repulsions<'a>(board: &Board<'a>, needs: &PodConstraints) -> Vec<Tally<'a>> {
    let (objects, mut by_key) = (board.objects, BTreeMap::new());
    for cohort in objects.ledger.cohorts.wary_of(needs).into_iter().filter(|it| it.needs.key != needs.key) {
        for rule in cohort.needs.rules.iter().filter(|rule| rule.is_required(Effect::Repels)) {
            if rule.selects(&cohort.needs.namespace, needs, |name| board.labels_of_namespace(name)) {
                let key = rule.key.as_str();
                let tally = by_key.entry(key).or_insert_with(|| Tally::new(key, Effect::Repels, None));
                let terminating = board.judge == Judge::Scheduler;
                board.whereabouts(cohort, terminating, |site, pods| tally.add(board.domain(site, key), pods));
            }
        }
    }
    by_key.into_values().collect()
}

/// The node affinity of each of the pod's volumes. An unbound PersistentVolumeClaim adds no constraint.
fn volume_rules(pod: &Pod, objects: &Objects) -> Vec<NodeRule> {
    let rule = |claim: &str| {
        let claim = objects.get(Kind::VolumeClaim, &id_of(pod.namespace(), claim))?;
        let volume = objects.get(Kind::Volume, text(&claim.spec()["volumeName"]))?;
        // Volumes from before CSI give their zone in a label.
        let zone = volume.labels()[keys::ZONE].as_str().filter(|zone| !zone.contains("__"));
        let labels: Value = zone.map(|zone| (keys::ZONE, zone)).into_iter().collect();
        Some(NodeRule::read(&labels, &volume.spec()["nodeAffinity"]["required"]))
    };
    if pod.needs.volume { claims_of(pod.spec()).filter_map(rule).collect() } else { Vec::new() }
}
