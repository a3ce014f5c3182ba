//! Amounts of CPU, memory and whatever else a node offers.

use std::ops::{AddAssign, SubAssign};

use serde_json::Value;

use super::json::{entries, fingerprint, items, milli};

/// Quantities of CPU, memory, pods and extended resources, in thousandths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    pods: i64,
    /// GPUs, storage and the like, by the fingerprint of their name.
    others: Vec<(u64, i64)>,
}

impl Resources {
    pub fn read(list: &Value) -> Self {
        let mut resources = Self::default();
        entries(list).for_each(|(name, amount)| resources.set(name, amount));
        resources
    }

    /// What the scheduler sets aside for a pod with this spec.
    pub fn requested_by(spec: &Value) -> Self {
        let (mut total, mut starting) = (Self::default(), Self::default());
        for container in items(&spec["initContainers"]) {
            // A sidecar runs beside every container that comes after it.
            let mut so_far = Self::of_container(container);
            so_far += &total;
            starting.raise_to(&so_far);
            if container["restartPolicy"] == "Always" {
                total = so_far;
            }
        }
        items(&spec["containers"]).iter().for_each(|container| total += &Self::of_container(container));
        total.raise_to(&starting);
        entries(&spec["resources"]["requests"]).for_each(|(name, amount)| total.set(name, amount));
        total += &Self::read(&spec["overhead"]);
        Self { pods: 1000, ..total }
    }

    /// A limit with no request beside it is the request too.
    fn of_container(container: &Value) -> Self {
        let mut resources = Self::read(&container["resources"]["limits"]);
        entries(&container["resources"]["requests"]).for_each(|(name, amount)| resources.set(name, amount));
        resources
    }

    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "pods" => self.pods,
            _ => self.other(fingerprint(name)),
        }
    }

    fn set(&mut self, name: &str, amount: &Value) {
        /// More than any machine has, and little enough that a node's sums stay exact.
        const MOST: i64 = 1 << 56;
        let place = match name {
            "cpu" => &mut self.cpu,
            "memory" => &mut self.memory,
            "pods" => &mut self.pods,
            _ => self.other_mut(fingerprint(name)),
        };
        *place = milli(amount).unwrap_or_default().clamp(0, MOST);
    }

    /// Whether `wanted` fits. A request of zero fits even where the resource is overcommitted.
    pub fn holds(&self, wanted: &Self) -> bool {
        let covers = |there: i64, wanted: i64| wanted <= there || wanted == 0;
        covers(self.cpu, wanted.cpu)
            && covers(self.memory, wanted.memory)
            && covers(self.pods, wanted.pods)
            && wanted.others.iter().all(|&(name, amount)| covers(self.other(name), amount))
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    /// How many other resources, such as GPUs, have a quantity above zero.
    pub fn variety(&self) -> usize {
        self.others.iter().filter(|(_, amount)| *amount > 0).count()
    }

    fn combine(&mut self, other: &Self, with: fn(i64, i64) -> i64) {
        self.cpu = with(self.cpu, other.cpu);
        self.memory = with(self.memory, other.memory);
        self.pods = with(self.pods, other.pods);
        for &(name, amount) in &other.others {
            let place = self.other_mut(name);
            *place = with(*place, amount);
        }
    }

    fn other(&self, name: u64) -> i64 {
        self.others.iter().find(|(other, _)| *other == name).map_or(0, |(_, amount)| *amount)
    }

    fn other_mut(&mut self, name: u64) -> &mut i64 {
        let index = self.others.iter().position(|(other, _)| *other == name).unwrap_or_else(|| {
            self.others.push((name, 0));
            self.others.len() - 1
        });
        &mut self.others[index].1
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }
}
