//! Where a twin has to depart from the cluster in its snapshot, or to guess.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Kind, Snapshot};
use crate::text::{count, some_of};

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl Snapshot {
    /// How many objects of a kind contain this text. A text search avoids parsing every pod.
    fn mentions(&self, kind: Kind, text: &str) -> usize {
        self.objects.get(&kind).into_iter().flatten().filter(|object| object.contains(text)).count()
    }

    /// How many nodes had ekslift's marks when the snapshot was taken.
    pub fn marked_nodes(&self) -> usize {
        self.mentions(Kind::Node, "\"ekslift.io/")
    }

    /// The ways in which this snapshot's twin differs from the real cluster, as sentences for the user.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::<String>::new();
        let mut if_any = |number: usize, noun: &str, caveat: &dyn Fn(String) -> String| {
            caveats.extend((number > 0).then(|| caveat(count(number, noun))));
        };
        if_any(self.marked_nodes(), "node", &|nodes| {
            format!(
                "A run was open, with marks on {nodes}. The twin starts without them, but a class that the run has pinned stays pinned: name its alias in `nodes.classes`."
            )
        });
        if_any(self.facts.running_updates.as_ref().map_or(0, Vec::len), "update", &|updates| {
            format!("EKS had {updates} of the cluster under way. The twin has none.")
        });
        if_any(self.mentions(Kind::Pod, r#""kind":"Job""#), "pod", &|pods| {
            format!("Jobs had {pods}. One that was running never ends by itself in the twin.")
        });
        let load_balanced =
            self.mentions(Kind::Service, r#""type":"LoadBalancer""#) + self.count(Kind::Ingress);
        if_any(load_balanced, "route", &|routes| {
            format!(
                "Load balancers serve {routes} into the cluster. The twin has no balancers, and waits for no target."
            )
        });
        let hooks = [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration];
        if_any(hooks.into_iter().map(|kind| self.count(kind)).sum(), "webhook configuration", &|hooks| {
            format!(
                "The twin calls none of the {hooks}. One that had a Ready pod, or a URL, is taken to allow everything."
            )
        });
        let stuck = |pod: &str| pod.contains("CrashLoopBackOff") || pod.contains("ImagePullBackOff");
        if_any(
            self.objects.get(&Kind::Pod).into_iter().flatten().filter(|pod| stuck(pod)).count(),
            "pod",
            &|pods| {
                format!(
                    "With {pods} failing, the twin keeps each so. A replacement is well if any pod of its workload was."
                )
            },
        );

        let mut finalizers = BTreeSet::<String>::new();
        for object in self.each(Kind::Node).chain(self.each(Kind::NodeClaim)) {
            let foreign =
                texts(&object["metadata"]["finalizers"]).filter(|it| *it != "karpenter.sh/termination");
            finalizers.extend(foreign.map(String::from));
        }
        if !finalizers.is_empty() {
            caveats.push(format!(
                "Whoever put {} on the nodes is taken to remove it in time.",
                some_of(finalizers)
            ));
        }
        if self.count(Kind::NodeClaim) > 0 {
            caveats.push(
                "Karpenter consolidates none of the nodes that it had left alone until the snapshot.".into(),
            );
        }
        let amis = self.facts.images.iter().flat_map(|all| all.values().flatten());
        for ami in amis.filter(|ami| ami.minor().is_none()) {
            let guess =
                |minor| format!("The name of {} gives no minor. It is taken to be for {minor}.", ami.id);
            caveats.extend(self.facts.pinned_for(&ami.id).map(guess));
        }
        for error in self.gaps() {
            caveats
                .push(format!("`{}` failed when the snapshot was taken, and fails in the twin.", error.call));
        }
        caveats
    }
}
