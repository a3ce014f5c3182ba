//! Label selectors, node requirements, taints and tolerations.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::json::{entries, items, text};

/// A label or field selector: requirements that must all match. An empty one matches everything.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug)]
struct Requirement {
    key: String,
    /// `None` asks only whether the key exists.
    values: Option<Vec<String>>,
    /// For a comparison: the numbers that meet it.
    range: Option<RangeInclusive<i64>>,
    negated: bool,
}

impl Selector {
    /// From a map of labels and a list of `{key, operator, values}`.
    pub fn new(labels: &Value, expressions: &Value) -> Self {
        let other = items(expressions).iter().map(|expression| {
            let operator = text(&expression["operator"]);
            let values = || items(&expression["values"]).iter().map(|value| text(value).into()).collect();
            let bound: i64 = text(&expression["values"][0]).parse().unwrap_or_default();
            Requirement {
                key: text(&expression["key"]).into(),
                values: matches!(operator, "In" | "NotIn").then(values),
                range: match operator {
                    "Gt" => Some(bound.saturating_add(1)..=i64::MAX),
                    "Gte" => Some(bound..=i64::MAX),
                    "Lt" => Some(i64::MIN..=bound.saturating_sub(1)),
                    "Lte" => Some(i64::MIN..=bound),
                    _ => None,
                },
                negated: matches!(operator, "NotIn" | "DoesNotExist"),
            }
        });
        Self::comparing(entries(labels).map(|(key, value)| (key.as_str(), text(value))), false)
            .and(Self(other.collect()))
    }

    /// From `{matchLabels, matchExpressions}`. `None` if there is no such object, which matches nothing.
    pub fn read(selector: &Value) -> Option<Self> {
        selector.as_object().map(|_| Self::new(&selector["matchLabels"], &selector["matchExpressions"]))
    }

    /// Asks for each of these labels or, `negated`, for none of them.
    pub fn comparing<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>, negated: bool) -> Self {
        let requirement = |(key, value): (&str, &str)| Requirement {
            key: key.into(),
            values: Some(vec![value.into()]),
            range: None,
            negated,
        };
        Self(labels.map(requirement).collect())
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }

    /// Each label that has to have one of some values.
    pub fn choices(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().filter(|it| !it.negated).filter_map(|it| Some((it.key.as_str(), it.values.as_deref()?)))
    }

    /// Whether that label may have this value, or none.
    pub fn allows(&self, key: &str, value: Option<&str>) -> bool {
        self.0.iter().all(|requirement| requirement.key != key || requirement.is_met_by(value))
    }

    /// From a query such as `app=api,tier in (a,b),!legacy`.
    pub fn parse(query: &str) -> Self {
        let mut inside_set = false;
        let terms = query.split(|character| {
            inside_set = character == '(' || (inside_set && character != ')');
            character == ',' && !inside_set
        });
        Self(terms.map(str::trim).filter(|term| !term.is_empty()).map(Requirement::parse).collect())
    }

    pub fn matches(&self, labels: &Value) -> bool {
        self.matches_with(|key| labels[key].as_str())
    }

    pub fn matches_with<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(value_of(&requirement.key)))
    }
}

impl Requirement {
    fn is_met_by(&self, value: Option<&str>) -> bool {
        let found = value.is_some_and(|value| {
            self.values.as_ref().is_none_or(|values| values.iter().any(|it| it == value))
                && self
                    .range
                    .as_ref()
                    .is_none_or(|range| value.parse::<i64>().is_ok_and(|it| range.contains(&it)))
        });
        found != self.negated
    }

    fn parse(term: &str) -> Self {
        for (operator, negated) in
            [(" notin ", true), (" in ", false), ("!=", true), ("==", false), ("=", false)]
        {
            if let Some((key, values)) = term.split_once(operator) {
                let values =
                    values.trim().trim_matches(['(', ')']).split(',').map(|value| value.trim().into());
                return Self { key: key.trim().into(), values: Some(values.collect()), range: None, negated };
            }
        }
        Self {
            key: term.trim_start_matches('!').into(),
            values: None,
            range: None,
            negated: term.starts_with('!'),
        }
    }
}

/// A Kubernetes node taint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Taint {
    pub fn new(key: &str, effect: &str) -> Self {
        Self { key: key.into(), value: String::new(), effect: effect.into() }
    }

    pub fn read(json: &Value) -> Self {
        Self { value: text(&json["value"]).into(), ..Self::new(text(&json["key"]), text(&json["effect"])) }
    }

    pub fn to_json(&self) -> Value {
        match self.value.as_str() {
            "" => json!({"key": self.key, "effect": self.effect}),
            value => json!({"key": self.key, "value": value, "effect": self.effect}),
        }
    }

    pub fn is_soft(&self) -> bool {
        self.effect == "PreferNoSchedule"
    }

    pub fn is_tolerated_by(&self, tolerations: &Value) -> bool {
        items(tolerations).iter().any(|toleration| {
            let (key, effect) = (text(&toleration["key"]), text(&toleration["effect"]));
            (key.is_empty() || key == self.key)
                && (effect.is_empty() || effect == self.effect)
                && (text(&toleration["operator"]) == "Exists" || text(&toleration["value"]) == self.value)
        })
    }
}
