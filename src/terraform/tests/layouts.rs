//! Over generated files, an edit changes the nominated value's bytes and no others.

use ekslift_model::upgrade::{KeyPath, Place};
use fastrand::Rng;

use crate::edit::{read_value, set_value};

const CASES: u64 = 3000;
/// A placeholder for the value, so that the expected file is built without the editor under test.
const HOLE: &str = "\u{1}";
const NAMES: [&str; 6] = ["version", "addons", "vpc-cni", "coredns", "k8s", "token"];
const VALUES: [[&str; 2]; 3] = [["1.34", "1.35"], ["v1.20.4-eksbuild.1", "v1.21.1-eksbuild.12"], ["9", "10"]];

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Hcl,
    Json,
    Yaml,
}

struct Writer {
    rng: Rng,
    language: Language,
    old: &'static str,
    /// The line endings to choose from, so that one file can mix them.
    line_ends: &'static [&'static str],
}

impl Writer {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn space(&mut self) -> &'static str {
        self.pick(if self.language == Language::Yaml { &[" ", "   "] } else { &["", " ", "   ", "\t"] })
    }

    /// Comments that look like the value's own line.
    fn end_line(&mut self) -> String {
        let (old, end) = (self.old, self.pick(self.line_ends));
        let comments = [
            format!(" # version = \"{old}\" planted"),
            " # née «planted» }".into(),
            " ".into(),
            format!(" // {old}"),
            " /* { \" */".into(),
        ];
        let usable = match self.language {
            Language::Json => &comments[2..3],
            Language::Yaml => &comments[..3],
            Language::Hcl => &comments[..],
        };
        let mut text = if self.rng.bool() { self.pick(usable) } else { String::new() } + end;
        if self.rng.u8(..5) == 0 {
            text += &self.end_line();
        }
        text
    }

    fn scalar(&mut self, text: &str) -> String {
        let quotes: &[&str] = match self.language {
            Language::Yaml => &["\"", "'", ""],
            _ if self.old.parse::<f64>().is_ok() => &["\"", ""],
            _ => &["\""],
        };
        let quote = self.pick(quotes);
        format!("{quote}{text}{quote}")
    }

    /// `path` leads to the hole, if it is in this value.
    fn value(&mut self, path: Option<&[&str]>, depth: usize, is_inline: bool) -> String {
        match (path, self.rng.u8(..if depth < 3 { 5 } else { 4 })) {
            (Some([]), _) => self.scalar(HOLE),
            (None, 0) => r#""planted \"é\" 🙂 # , } \\""#.into(),
            (None, 1) => format!("[{}, true]", self.scalar(self.old)),
            (None, 2 | 3) => self.scalar(self.old),
            _ if self.language == Language::Yaml && !is_inline && self.rng.bool() => {
                self.end_line() + &self.lines(path, depth + 1, false)
            }
            _ if self.language != Language::Yaml && self.rng.bool() => {
                format!("{{{}{}}}", self.end_line(), self.lines(path, depth + 1, false))
            }
            _ => format!("{{{}{}}}", self.space(), self.entries(path, depth + 1, true, false).join(", ")),
        }
    }

    fn entries(
        &mut self,
        path: Option<&[&str]>,
        depth: usize,
        is_inline: bool,
        is_body: bool,
    ) -> Vec<String> {
        let own = path.and_then(<[_]>::split_first);
        let mut names: Vec<_> = NAMES
            .into_iter()
            .filter(|name| own.is_some_and(|(own, _)| own == name) || self.rng.u8(..3) == 0)
            .collect();
        names.extend(names.is_empty().then_some("other"));
        self.rng.shuffle(&mut names);
        let entry = |name: &str| {
            let is_quoted = self.language == Language::Json || !is_body && self.rng.u8(..4) == 0;
            let key = if is_quoted { format!("\"{name}\"") } else { name.into() };
            let assign = match self.language {
                Language::Hcl if is_body || self.rng.bool() => format!("{}=", self.space()),
                _ => ":".into(),
            };
            let rest = own.filter(|(own, _)| **own == name).map(|(_, rest)| rest);
            format!("{key}{assign}{}{}", self.space(), self.value(rest, depth, is_inline))
        };
        names.into_iter().map(entry).collect()
    }

    fn lines(&mut self, path: Option<&[&str]>, depth: usize, is_body: bool) -> String {
        let entries = self.entries(path, depth, false, is_body);
        let indent =
            if self.language == Language::Yaml { "  " } else { self.pick(&["", "  ", "\t"]) }.repeat(depth);
        let line = |(at, entry): (usize, &String)| {
            let has_comma = match self.language {
                Language::Json => at + 1 < entries.len(),
                Language::Hcl => !is_body && self.rng.bool(),
                Language::Yaml => false,
            };
            format!("{indent}{entry}{}{}", if has_comma { "," } else { "" }, self.end_line())
        };
        entries.iter().enumerate().map(line).collect()
    }

    /// A file's name, its text, and the names that lead to `path`.
    fn file(&mut self, path: &[&str]) -> (&'static str, String, &'static [&'static str]) {
        let (path, old, end) = (Some(path), self.old, self.pick(self.line_ends));
        match (self.language, self.rng.u8(..5)) {
            (Language::Json, _) => ("a.tfvars.json", format!("{{{end}{}}}", self.lines(path, 0, false)), &[]),
            (Language::Yaml, 0) => (
                "a.yaml",
                format!("---{end}unrelated: |{end}  version: 1{end}---{end}{}", self.lines(path, 0, false)),
                &[],
            ),
            (Language::Yaml, _) => ("a.yml", self.lines(path, 0, false), &[]),
            (_, 0) => ("a.tfvars", self.lines(path, 0, true), &[]),
            (_, 1) => {
                ("terragrunt.hcl", format!("inputs = {{{end}{}}}", self.lines(path, 1, false)), &["inputs"])
            }
            (_, 2) => (
                "a.tf",
                format!(
                    "locals {{{end}note = <<-T{end}  version = \"{old}\"{end}  T{end}{}}}",
                    self.lines(path, 1, true)
                ),
                &["local"],
            ),
            (_, 3) => (
                "a.tf",
                format!("variable \"v\" {{{end}default = {}{end}}}", self.value(path, 1, false)),
                &["var", "v"],
            ),
            _ => {
                let twin = self.lines(None, 1, true);
                (
                    "a.tf",
                    format!(
                        "resource \"t\" \"b\" {{{end}{twin}}}{end}resource t a {{{end}{}}}",
                        self.lines(path, 1, true)
                    ),
                    &["t", "a"],
                )
            }
        }
    }
}

#[test]
fn an_edit_changes_only_the_nominated_value() {
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let [old, new] = rng.choice(VALUES).unwrap();
        let language = rng.choice([Language::Hcl, Language::Hcl, Language::Json, Language::Yaml]).unwrap();
        let line_ends = rng.choice([&["\n"][..], &["\r\n"], &["\n", "\r\n"]]).unwrap();
        let path: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.choice(NAMES).unwrap()).collect();
        let (bom, is_trimmed) = (if rng.u8(..4) == 0 { "\u{feff}" } else { "" }, rng.bool());
        let (file, text, prefix) = Writer { rng, language, old, line_ends }.file(&path);
        let text = format!("{bom}{}", if is_trimmed { text.trim_end() } else { &text });
        let (before, after) = (text.replace(HOLE, old), text.replace(HOLE, new));
        let place = Place {
            file: file.into(),
            key: KeyPath::of(prefix.iter().chain(&path).copied()),
            document: None,
        };

        let edited = set_value(&place, before.as_bytes(), new)
            .unwrap_or_else(|error| panic!("seed {seed}: {error:?}\n{before}"));
        assert_eq!(String::from_utf8_lossy(&edited.bytes), after, "seed {seed}: {place}");
        assert_eq!(read_value(&place, before.as_bytes()).unwrap(), old, "seed {seed}");
        assert_eq!(set_value(&place, &edited.bytes, old).unwrap().bytes, before.as_bytes(), "seed {seed}");
        let line = text.lines().position(|line| line.contains(HOLE)).unwrap() + 1;
        let diff: Vec<_> = edited.diff.lines().collect();
        assert_eq!((diff.len(), diff[2]), (5, &*format!("@@ -{line} +{line} @@")), "seed {seed}");
        assert!(diff[4].contains(new) && !edited.diff.contains("planted"), "seed {seed}: {diff:?}");
    }
}
