//! Label selectors, node requirements, taints and tolerations.

use serde_json::{Value, json};

use super::json::{entries, items, text};

/// Requirements that must all hold. An empty one matches everything.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug)]
struct Requirement {
    key: String,
    /// `None` asks only whether the key exists.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    /// From a map of labels and a list of `{key, operator, values}`.
    pub fn new(labels: &Value, expressions: &Value) -> Self {
        let equal = entries(labels).map(|(key, value)| Requirement {
            key: key.clone(),
            values: Some(vec![text(value).into()]),
            negated: false,
        });
        let other = items(expressions).iter().map(|expression| {
            let operator = text(&expression["operator"]);
            let values = || items(&expression["values"]).iter().map(|value| text(value).into()).collect();
            Requirement {
                key: text(&expression["key"]).into(),
                values: matches!(operator, "In" | "NotIn").then(values),
                negated: matches!(operator, "NotIn" | "DoesNotExist"),
            }
        });
        Self(equal.chain(other).collect())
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
        self.0.iter().all(|Requirement { key, values, negated }| {
            let found = value_of(key)
                .is_some_and(|found| values.as_ref().is_none_or(|v| v.iter().any(|v| v == found)));
            found != *negated
        })
    }
}

impl Requirement {
    fn parse(term: &str) -> Self {
        for (operator, negated) in
            [(" notin ", true), (" in ", false), ("!=", true), ("==", false), ("=", false)]
        {
            if let Some((key, values)) = term.split_once(operator) {
                let values =
                    values.trim().trim_matches(['(', ')']).split(',').map(|value| value.trim().into());
                return Self { key: key.trim().into(), values: Some(values.collect()), negated };
            }
        }
        Self { key: term.trim_start_matches('!').into(), values: None, negated: term.starts_with('!') }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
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
