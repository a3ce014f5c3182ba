//! Commands in fixes, aimed at the playbook's cluster. Pasted bare, one would go wherever the shell points.

use super::ClusterSettings;
use crate::model::shell_word;

impl ClusterSettings {
    /// Adds the context, region and profile to each `kubectl` and `aws` command in backticks that lacks them.
    pub fn aim(&self, fix: &mut Option<String>) {
        let Some(text) = fix else { return };
        let flags = [
            ("kubectl ", " --context ", &self.kube_context),
            ("aws ", " --region ", &self.region),
            ("aws ", " --profile ", &self.profile),
        ];
        let aimed = |(index, part): (usize, &str)| {
            let is_lacking = |(program, flag, _): &&(&str, &str, &Option<String>)| {
                index % 2 == 1 && part.starts_with(*program) && !part.contains(*flag)
            };
            flags.iter().filter(is_lacking).fold(part.to_owned(), |command, (_, flag, value)| match value {
                // A backtick would end the command early.
                Some(value) if !value.contains('`') => format!("{command}{flag}{}", shell_word(value)),
                _ => command,
            })
        };
        *text = text.split('`').enumerate().map(aimed).collect::<Vec<_>>().join("`");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_is_aimed_once_and_other_code_is_left() {
        let cluster = ClusterSettings {
            kube_context: Some("prod $(x)".into()),
            profile: Some("ops".into()),
            ..ClusterSettings::default()
        };
        let mut fix = Some("aws says `kubectl get pods`, `aws eks list-clusters` or `nodes.skip`".into());
        cluster.aim(&mut fix);
        cluster.aim(&mut fix);
        assert_eq!(
            fix.unwrap(),
            "aws says `kubectl get pods --context 'prod $(x)'`, `aws eks list-clusters --profile ops` or `nodes.skip`"
        );
    }
}
