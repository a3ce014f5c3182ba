//! A scratch view of the nodes for one scheduling pass, with tentative pod moves and node launches.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use ekslift_model::QuickMap;
use serde_json::Value;

use super::Profile;
use super::cohorts::Cohort;
use crate::Kind;
use crate::objects::{Node, Objects, Pod, PodConstraints, Port, Resources, Taint, keys};

/// The component that is placing pods. The rules of kube-scheduler and Karpenter differ in small ways.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Judge {
    Scheduler,
    Karpenter,
}

/// A scratch view of the nodes for one scheduling pass, on which pods can be placed tentatively.
pub struct Board<'a> {
    pub(super) objects: &'a Objects,
    pub(super) judge: Judge,
    pub hosts: Vec<Host<'a>>,
    /// Each profile, with how many open hosts have it or could. All are added before the first `Fit` is made.
    pub(super) profiles: Vec<(&'a Profile, usize)>,
    /// For each cohort, the hosts that it has gained or lost a pod on.
    moves: QuickMap<u64, Vec<(usize, i64)>>,
    /// By `PodConstraints::node_key`.
    verdicts: RefCell<QuickMap<u64, Verdicts>>,
    /// By label: for each of its values, the profiles that have it.
    domains: RefCell<QuickMap<&'a str, Rc<[Vec<usize>]>>>,
}

/// An existing or planned node on a `Board`, with its free resources and the host ports in use.
pub struct Host<'a> {
    pub node: Option<&'a Node>,
    profile: Option<usize>,
    open: bool,
    pub free: Cow<'a, Resources>,
    pub ports: Cow<'a, [Port]>,
}

/// A place for a pod: the indexes of a host and of the profile that it has or could have. A host that is not on the
/// board yet has the next free index.
#[derive(Clone, Copy)]
pub struct Site {
    pub host: usize,
    pub profile: usize,
}

/// A topology domain: the nodes that share a value of some label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Domain<'a> {
    Host(usize),
    Labelled(&'a str),
}

/// The result of matching a node's labels and taints against a pod's selectors and tolerations.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub selected: bool,
    pub tolerated: bool,
    /// The node has a `PreferNoSchedule` taint that the pod does not tolerate.
    pub discouraged: bool,
    /// The weights of the preferred terms that it meets, and whether the heaviest is one of them.
    pub preference: i32,
    pub favourite: bool,
}

/// A lazily filled cache of one pod's `Verdict` for each profile.
pub(super) type Verdicts = Rc<[Cell<Option<Verdict>>]>;

impl<'a> Board<'a> {
    pub fn new(objects: &'a Objects, judge: Judge) -> Self {
        let hosts = objects.ledger.seats.iter().map(|seat| Host {
            node: seat.node.as_ref().map(|(node, _)| &**node),
            profile: seat.node.as_ref().map(|(_, profile)| *profile),
            open: seat.node.is_some(),
            free: Cow::Borrowed(&seat.free),
            ports: Cow::Borrowed(seat.ports.as_slice()),
        });
        Self {
            objects,
            judge,
            hosts: hosts.collect(),
            profiles: objects.ledger.profiles.iter().map(|(profile, nodes)| (profile, *nodes)).collect(),
            moves: QuickMap::default(),
            verdicts: RefCell::default(),
            domains: RefCell::default(),
        }
    }

    pub fn host_of(&self, node: &str) -> Option<usize> {
        self.objects.ledger.seat_of(node)
    }

    /// The host's site, or `None` if the host is closed to new pods.
    pub fn site(&self, host: usize) -> Option<Site> {
        let Host { profile, open, .. } = &self.hosts[host];
        if *open { profile.map(|profile| Site { host, profile }) } else { None }
    }

    /// Closes a host to new pods. The pods that it has still count.
    pub fn close(&mut self, host: usize) {
        if let Some(site) = self.site(host) {
            self.hosts[host].open = false;
            self.profiles[site.profile].1 -= 1;
        }
    }

    /// Returns the new profile's index.
    pub fn add_profile(&mut self, profile: &'a Profile) -> usize {
        self.profiles.push((profile, 1));
        self.profiles.len() - 1
    }

    /// Opens a host that is new or closed, with an added profile.
    pub fn open(&mut self, Site { host, profile }: Site) -> &mut Host<'a> {
        if host == self.hosts.len() {
            let (free, ports) = (Cow::default(), Cow::default());
            self.hosts.push(Host { node: None, profile: None, open: false, free, ports });
        }
        let host = &mut self.hosts[host];
        (host.profile, host.open) = (Some(profile), true);
        host
    }

    /// Tentatively takes a pod off its node, so that affinity and spread rules no longer count it there.
    pub fn lift(&mut self, pod: &Pod) {
        if let Some(host) = self.host_of(&pod.node) {
            self.moves.entry(pod.needs.key).or_default().push((host, -1));
        }
    }

    pub fn put(&mut self, needs: &PodConstraints, host: usize) {
        self.moves.entry(needs.key).or_default().push((host, 1));
        let host = &mut self.hosts[host];
        *host.free.to_mut() -= &needs.resources;
        if !needs.ports.is_empty() {
            host.ports.to_mut().extend_from_slice(&needs.ports);
        }
    }

    /// Visits each site with the cohort's pod count there. A site may come more than once, and with a negative count.
    pub(super) fn whereabouts(&self, cohort: &Cohort, terminating: bool, mut visit: impl FnMut(Site, i64)) {
        let bound = cohort.bound.iter();
        let bound =
            bound.map(|(host, pods)| (*host, pods.staying + i64::from(terminating) * pods.terminating));
        for (host, pods) in bound.chain(self.moves.get(&cohort.needs.key).into_iter().flatten().copied()) {
            if let Some(profile) = self.hosts[host].profile {
                visit(Site { host, profile }, pods);
            }
        }
    }

    /// A label, or the one field that selectors may name.
    pub fn value_of(&self, site: Site, key: &str) -> Option<&'a str> {
        if key != keys::HOSTNAME && key != keys::NAME_FIELD {
            let profile: &'a Profile = self.profiles[site.profile].0;
            return profile.labels[key].as_str();
        }
        match self.hosts.get(site.host).and_then(|host| host.node) {
            Some(node) => node.value_of(key),
            None => Some("(new)"),
        }
    }

    pub(super) fn domain(&self, site: Site, key: &str) -> Option<Domain<'a>> {
        match key {
            keys::HOSTNAME => Some(Domain::Host(site.host)),
            key => self.value_of(site, key).map(Domain::Labelled),
        }
    }

    pub(super) fn profiles_by(&self, key: &'a str) -> Rc<[Vec<usize>]> {
        let group = || {
            let mut domains = BTreeMap::<&str, Vec<usize>>::new();
            for (number, (profile, _)) in
                self.profiles.iter().enumerate().filter(|(_, (_, hosts))| *hosts > 0)
            {
                if let Some(value) = profile.labels[key].as_str() {
                    domains.entry(value).or_default().push(number);
                }
            }
            domains.into_values().collect()
        };
        self.domains.borrow_mut().entry(key).or_insert_with(group).clone()
    }

    /// The cached verdicts for such a pod. `None` if it selects nodes by name, since a profile has no name.
    pub(super) fn verdicts(&self, needs: &PodConstraints) -> Option<Verdicts> {
        let blank = || vec![Cell::new(None); self.profiles.len()].into();
        (!needs.names_nodes())
            .then(|| self.verdicts.borrow_mut().entry(needs.node_key).or_insert_with(blank).clone())
    }

    pub(super) fn verdict(&self, needs: &PodConstraints, site: Site) -> Verdict {
        let (profile, value_of) = (self.profiles[site.profile].0, |key: &str| self.value_of(site, key));
        let has_untolerated =
            |soft| profile.taints.iter().any(|taint| taint.is_soft() == soft && !needs.tolerates(taint));
        let met = needs.preferred_nodes.iter().filter(|(_, term)| term.matches_with(value_of));
        Verdict {
            selected: needs.nodes.matches_with(value_of),
            tolerated: !has_untolerated(false)
                && (!profile.cordoned || needs.tolerates(&Taint::new(keys::UNSCHEDULABLE, "NoSchedule"))),
            discouraged: has_untolerated(true),
            preference: met.map(|(weight, _)| *weight as i32).sum(),
            favourite: needs.preferred_nodes.first().is_none_or(|(_, term)| term.matches_with(value_of)),
        }
    }

    pub(super) fn labels_of_namespace(&self, name: &str) -> &'a Value {
        self.objects.get(Kind::Namespace, name).map_or(&Value::Null, |namespace| namespace.labels())
    }
}
