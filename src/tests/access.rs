//! The policies that `permissions` prints, against the calls that the simulator saw: none missing, none spare.

use std::collections::BTreeSet;

use super::*;
use crate::checks::access::{Level, rules, statements};
use crate::sim::Request;

/// AWS checks these on the way through another call, so no request names them.
const IMPLIED: [&str; 3] = ["iam:PassRole", "ec2:RunInstances", "ec2:CreateTags"];

#[derive(Default)]
struct Ledger {
    granted: BTreeSet<String>,
    used: BTreeSet<String>,
}

impl Ledger {
    /// Every request so far must be allowed at this level.
    fn enter(&mut self, world: &World, level: Level) {
        let rules: Vec<_> = rules(&world.playbook).into_iter().filter(|rule| rule.level <= level).collect();
        let statements: Vec<_> = statements(&world.playbook).into_iter().filter(|it| it.level <= level).collect();
        let actions: BTreeSet<_> = statements.iter().flat_map(|statement| &statement.actions).collect();
        self.granted.extend(actions.iter().filter(|action| !IMPLIED.contains(action)).map(|it| it.to_string()));
        for rule in &rules {
            self.granted.extend(rule.verbs.iter().map(|verb| format!("{verb} {} {}", rule.group, rule.resource)));
        }
        for request in world.sim.requests() {
            if request.service != "kubernetes" {
                let service = match request.service {
                    "monitoring" => "cloudwatch",
                    same => same,
                };
                let action = format!("{service}:{}", request.call);
                assert!(actions.contains(&&*action), "{level} does not allow {action}");
                self.used.insert(action);
                continue;
            }
            let Attributes { verb, group, resource, namespace, name } = Attributes::of(&request);
            // Kubernetes lets everyone ask what they may do.
            if resource == "selfsubjectaccessreviews" {
                continue;
            }
            let allowed = rules.iter().any(|rule| {
                (rule.group, rule.resource) == (group, &resource)
                    && rule.verbs.contains(&verb)
                    && rule.namespace.as_deref().is_none_or(|only| Some(only) == namespace)
                    && rule.name.as_deref().is_none_or(|only| Some(only) == name)
            });
            assert!(allowed, "{level} does not allow {verb} {}", request.path);
            self.used.insert(format!("{verb} {group} {resource}"));
        }
    }

    #[track_caller]
    fn assert_nothing_is_spare(&self) {
        assert_eq!(self.granted.difference(&self.used).collect::<Vec<_>>(), [""; 0]);
    }
}

/// A request as Kubernetes' authorizer sees it.
struct Attributes<'a> {
    verb: &'a str,
    group: &'a str,
    resource: String,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
}

impl<'a> Attributes<'a> {
    fn of(request: &'a Request) -> Self {
        let verb = request.call.split(' ').next().unwrap();
        let parts: Vec<_> = request.path.split('/').skip(1).collect();
        let (group, rest) = match &parts[..] {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return Self { verb: "get", group: "", resource: request.path.clone(), namespace: None, name: None },
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let resource = rest.get(2).map_or(rest[0].into(), |part| format!("{}/{part}", rest[0]));
        Self { verb, group, resource, namespace, name: rest.get(1).copied() }
    }
}
