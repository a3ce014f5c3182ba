//! What the README and the manual show must exist: commands, flags, playbook keys and links.

use std::path::{Path, PathBuf};

use ekslift_core::checks;

use crate::cli;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.is_file()).chain([root.join("README.md")]);
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap().replace("\r\n", "\n"))).collect()
}

/// The prose between fences, then the blocks, each beginning with its language.
fn parts(page: &str) -> (Vec<&str>, Vec<&str>) {
    let pieces = || page.split("```");
    (pieces().step_by(2).collect(), pieces().skip(1).step_by(2).collect())
}

/// The first word of `typed` that is no command or flag of ours, though it looks like one.
fn stranger<'a>(root: &clap::Command, typed: &'a str) -> Option<&'a str> {
    let mut command = root;
    let mut words = typed.split([' ', '\n', '[', ']']).filter(|word| !word.is_empty());
    while let Some(word) = words.next().filter(|word| !["|", "#", ">"].contains(word)) {
        let is_it = |flag: &&clap::Arg| {
            word.strip_prefix("--").is_some_and(|long| flag.get_long() == Some(long))
                || flag.get_short().is_some_and(|short| word == format!("-{short}"))
        };
        match (command.get_arguments().find(is_it), command.find_subcommand(word)) {
            (Some(flag), _) if flag.get_action().takes_values() => _ = words.next(),
            (Some(_), _) => {}
            (None, Some(inner)) => command = inner,
            (None, None) if word.starts_with("--") || command.has_subcommands() => return Some(word),
            (None, None) => {}
        }
    }
    None
}

#[test]
fn every_command_and_flag_that_is_named_exists() {
    let mut root = cli::command();
    root.build();
    assert_eq!(stranger(&root, "-f a.yaml evidence verify b.tar.gz --degest c"), Some("--degest"));
    for (path, page) in pages() {
        let (prose, blocks) = parts(&page);
        let spans = prose.iter().flat_map(|prose| prose.split('`').skip(1).step_by(2));
        let lines = blocks.iter().flat_map(|block| block.lines()).flat_map(|line| line.split("| "));
        for span in spans.chain(lines) {
            let names_command = |span: &&str| {
                span.split_once(' ').is_some_and(|(first, rest)| {
                    root.find_subcommand(first).is_some() && rest.starts_with(['-', '['])
                })
            };
            if let Some(typed) = span.strip_prefix("ekslift ").or(Some(span).filter(names_command)) {
                assert_eq!(stranger(&root, typed), None, "{}: {span}", path.display());
            }
        }
    }
}

#[test]
fn the_table_of_commands_has_every_flag() {
    let (_, page) = pages().into_iter().find(|(path, _)| path.ends_with("commands.md")).unwrap();
    let root = cli::command();
    for command in root.get_subcommands() {
        let rows: String =
            page.lines().filter(|row| row.contains(&format!("`{}", command.get_name()))).collect();
        assert!(!rows.is_empty(), "{} is missing", command.get_name());
        let flags = command.get_subcommands().chain([command]).flat_map(clap::Command::get_arguments);
        for flag in flags.filter_map(clap::Arg::get_long) {
            assert!(rows.contains(&format!("--{flag}")), "{} --{flag} is missing", command.get_name());
        }
    }
}

#[test]
fn every_piece_of_a_playbook_is_valid() {
    let schema = ekslift_playbook::json_schema();
    let mut tried = 0;
    for (path, page) in pages().iter().filter(|(path, _)| !path.ends_with("simulator.md")) {
        for yaml in parts(page).1.iter().filter_map(|block| block.strip_prefix("yaml\n")) {
            let keys = || {
                yaml.lines()
                    .filter(|line| line.starts_with(char::is_alphabetic))
                    .filter_map(|line| line.split(':').next())
            };
            // Version data and workflows are YAML too.
            if !keys().any(|key| key != "format" && schema["properties"].get(key).is_some()) {
                continue;
            }
            let required = [("format", "1"), ("cluster", "{name: prod-1}"), ("to", "1.35")];
            let lacking = required.iter().filter(|(key, _)| keys().all(|given| given != *key));
            let text = lacking.fold(yaml.to_owned(), |text, (key, value)| format!("{text}{key}: {value}\n"));
            let parsed = ekslift_playbook::parse("manual", text.as_bytes(), &checks::ids());
            assert!(parsed.is_ok(), "{}:\n{yaml}\n{:#?}", path.display(), parsed.err());
            tried += 1;
        }
    }
    assert!(tried > 10, "only {tried} were found");
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| -> String {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (path, page) in pages() {
        let prose = parts(&page).0.concat();
        let targets = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, part) = target.split_once('#').unwrap_or((target, ""));
            let linked = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(linked.exists(), "{}: {target}", path.display());
            let has_part = || {
                std::fs::read_to_string(&linked)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(part.is_empty() || has_part(), "{}: {target}", path.display());
        }
    }
}
