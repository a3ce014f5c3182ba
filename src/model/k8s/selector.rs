//! Label selectors, as objects hold them and as kubectl writes them.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The labels of a Kubernetes object.
pub type Labels = BTreeMap<String, String>;

/// A Kubernetes label selector. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

/// One condition on a label, from a selector's `matchExpressions`, a node affinity or a NodePool's `requirements`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    pub fn equals(key: &str, value: &str) -> Self {
        Self { key: key.into(), operator: "In".into(), values: vec![value.into()] }
    }

    pub fn allows(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || value?.parse::<i64>().ok().zip(self.values.first()?.parse::<i64>().ok());
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            // Karpenter adds these two operators for NodePool requirements.
            "Gte" => numbers().is_some_and(|(value, bound)| value >= bound),
            "Lte" => numbers().is_some_and(|(value, bound)| value <= bound),
            _ => false,
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.allows(labels.get(&self.key).map(String::as_str))
    }
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|term| term.matches(labels))
    }
}

/// The error for text that is not a label selector in kubectl's syntax.
#[derive(Debug, PartialEq, Eq)]
pub struct BadSelector;

impl FromStr for LabelSelector {
    type Err = BadSelector;

    fn from_str(text: &str) -> Result<Self, BadSelector> {
        let mut in_brackets = false;
        let terms = text.split(|character| {
            in_brackets = character == '(' || (in_brackets && character != ')');
            character == ',' && !in_brackets
        });
        let match_expressions =
            terms.map(|term| requirement(term.trim())).collect::<Option<_>>().ok_or(BadSelector)?;
        Ok(Self { match_expressions, ..Self::default() })
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((head, list)) =
        term.strip_suffix(')').and_then(|term| term.split_once('('))
    {
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, "In", list.split(',').collect()),
            [key, "notin"] => (key, "NotIn", list.split(',').collect()),
            _ => return None,
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, "NotIn", vec![value])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, "In", vec![value])
    } else {
        term.strip_prefix('!').map_or((term, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new()))
    };
    let (key, values): (_, Vec<String>) =
        (key.trim(), values.into_iter().map(|value| value.trim().into()).collect());
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let sound = !key.is_empty() && is_word(key) && values.iter().all(|value| is_word(value));
    sound.then(|| Requirement { key: key.into(), operator: operator.into(), values })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_forms_select_as_they_do_there() {
        let labels = Labels::from([("tier".into(), "web".into()), ("example.com/team".into(), "a".into())]);
        let matches = |text: &str| text.parse::<LabelSelector>().map(|selector| selector.matches(&labels));
        for text in [
            "tier=web",
            "tier == web",
            "tier in (db, web), !gpu",
            "example.com/team,zone!=b",
            "tier notin (db)",
        ] {
            assert_eq!(matches(text), Ok(true), "{text}");
        }
        for text in ["tier!=web", "tier=web,gpu", "!tier", "tier in (db)"] {
            assert_eq!(matches(text), Ok(false), "{text}");
        }
        for text in ["", "a;b", "tier=web,", "tier in (web", "tier of (web)", "two words"] {
            assert_eq!(matches(text), Err(BadSelector), "{text}");
        }
    }

    #[test]
    fn a_bound_includes_itself_only_where_it_says_so() {
        let allows = |operator: &str| {
            let rule = Requirement { operator: operator.into(), ..Requirement::equals("generation", "6") };
            ["5", "6", "7"].map(|value| u8::from(rule.allows(Some(value))))
        };
        assert_eq!(["Gt", "Gte", "Lt", "Lte"].map(allows), [[0, 0, 1], [0, 1, 1], [1, 0, 0], [1, 1, 0]]);
    }
}
