//! The advice that comes with a finding, a blocker or an error.

use std::fmt::Display;
use std::ops::{Add, Deref};

use serde::{Deserialize, Serialize};

/// A command-line program that a fix can suggest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Kubectl,
    Aws,
    Ekslift,
}

/// What to do about a finding, a blocker or an error. It is stored and printed as its text.
///
/// Join sentences and commands with `+`, as in `"see " + Fix::kubectl("get pods")`. It has no `Display`,
/// because `format!` would turn its commands into plain text, which is never aimed at the cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fix(Box<Parts>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Parts {
    text: String,
    /// The commands that are not yet aimed at a cluster, each with the place in `text` where more flags can go.
    #[serde(skip)]
    commands: Vec<(Program, usize)>,
    #[serde(skip)]
    playbook_key: Option<&'static str>,
}

impl Fix {
    pub fn kubectl(arguments: impl Display) -> Self {
        Self::command(Program::Kubectl, &format!("kubectl {arguments}"), "")
    }

    pub fn aws(arguments: impl Display) -> Self {
        Self::command(Program::Aws, &format!("aws {arguments}"), "")
    }

    pub fn ekslift(arguments: &str) -> Self {
        Self::command(Program::Ekslift, "ekslift", &format!(" {arguments}"))
    }

    /// More flags can go between `head` and `tail`.
    fn command(program: Program, head: &str, tail: &str) -> Self {
        let commands = vec![(program, head.len() + 1)];
        Self(Box::new(Parts { text: format!("`{head}{tail}`"), commands, playbook_key: None }))
    }

    /// Cuts ekslift's own commands down to their arguments, so that they cannot be pasted. `None` if it has none.
    pub fn without_ekslift(&self) -> Option<Self> {
        let mut text = self.0.text.clone();
        for (_, end) in self.0.commands.iter().rev().filter(|(program, _)| *program == Program::Ekslift) {
            text.replace_range(end - "ekslift".len()..=*end, "");
        }
        (text != self.0.text).then(|| text.into())
    }

    /// Notes that turning this playbook key on is the fix.
    pub fn by_setting(mut self, key: &'static str) -> Self {
        self.0.playbook_key = Some(key);
        self
    }

    pub fn playbook_key(&self) -> Option<&'static str> {
        self.0.playbook_key
    }

    /// Adds to each command the flags that `flags` gives for its program. A second call adds nothing.
    pub fn aim(&mut self, flags: impl Fn(Program) -> String) {
        while let Some((program, end)) = self.0.commands.pop() {
            self.0.text.insert_str(end, &flags(program));
        }
    }
}

impl<T: Into<Self>> Add<T> for Fix {
    type Output = Self;

    fn add(mut self, next: T) -> Self {
        let (next, offset) = (next.into().0, self.0.text.len());
        self.0.commands.extend(next.commands.iter().map(|(program, end)| (*program, offset + end)));
        self.0.text.push_str(&next.text);
        self
    }
}

impl Add<Fix> for &str {
    type Output = Fix;

    fn add(self, next: Fix) -> Fix {
        Fix::from(self) + next
    }
}

impl From<String> for Fix {
    fn from(text: String) -> Self {
        Self(Box::new(Parts { text, ..Parts::default() }))
    }
}

impl From<&str> for Fix {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// A fix equals its stored copy, which has only the text.
impl PartialEq for Fix {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl Deref for Fix {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice() -> Fix {
        "not `ekslift run`, but " + Fix::ekslift("halt") + " and then " + Fix::ekslift("resume --yes")
    }

    #[test]
    fn flags_go_into_the_commands_and_never_into_words_that_look_like_one() {
        let mut fix = advice();
        fix.aim(|_| " -f é.yaml".into());
        assert_eq!(
            &*fix,
            "not `ekslift run`, but `ekslift -f é.yaml halt` and then `ekslift -f é.yaml resume --yes`"
        );
    }

    #[test]
    fn only_ekslifts_own_commands_lose_their_program() {
        let fix = (advice() + " or " + Fix::kubectl("get pods")).without_ekslift().unwrap();
        assert_eq!(&*fix, "not `ekslift run`, but `halt` and then `resume --yes` or `kubectl get pods`");
        assert_eq!(Fix::from("`ekslift run`").without_ekslift(), None);
    }
}
