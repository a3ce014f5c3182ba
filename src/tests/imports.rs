//! Imports against the table in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// They decide from what they are handed, and reach nothing.
const PURE: [&str; 5] = ["model", "ledger", "checks", "plan", "machine"];
const OUTSIDE: &str =
    r"(tokio|sled|reqwest|hyper|aws_[a-z_]+|k8s_openapi| ::kube)::|std::(fs|net|process|env|thread)[:;]";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Each module, and those that it may use.
fn table() -> BTreeMap<String, BTreeSet<String>> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| `src/`")).skip(2);
    let names = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<BTreeSet<_>>();
    let mut table = BTreeMap::new();
    for row in rows.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').collect();
        let above: BTreeSet<String> = table.keys().cloned().collect();
        let mut allowed = names(cells[3]);
        assert!(allowed.is_subset(&above), "this row uses a module that is not above it: {row}");
        if cells[3].contains("All above") {
            allowed = above;
        }
        table.extend(names(cells[1]).into_iter().map(|module| (module, allowed.clone())));
    }
    table
}

/// The files of the product, without those that only tests compile.
fn sources(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.to_owned()));
    }
    let parent = ["mod.rs", "lib.rs"].map(|name| fs::read_to_string(path.join(name)).unwrap_or_default());
    let parent = parent.concat().replace("\r\n", "\n").replace("pub mod", "mod");
    let is_for_tests = |inner: &PathBuf| {
        parent.contains(&format!("#[cfg(test)]\nmod {};", inner.file_stem().unwrap().display()))
    };
    let inner = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    inner.filter(|inner| !is_for_tests(inner)).flat_map(|inner| sources(&inner)).collect()
}

/// Without its comments, and the tests at its end.
fn code(text: &str) -> String {
    let lines = text.lines().take_while(|line| !line.ends_with("mod tests {"));
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of each path that begins at the crate's root.
fn imports(code: &str) -> BTreeSet<String> {
    let first_name = |path: &str| -> String {
        path.trim_start().chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect()
    };
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        names.insert(first_name(path));
        let mut depth = 0;
        for (index, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_name(&path[index + 1..])),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

#[test]
fn every_form_of_import_is_seen() {
    let text = "use crate::{aws, kube::{Api, Lease}};\n// crate::cli\nfn f() { crate::sim::go() }\nmod tests {\ncrate::x";
    assert_eq!(Vec::from_iter(imports(&code(text))), ["aws", "kube", "sim"]);
}

#[test]
fn each_module_uses_only_what_the_table_allows() {
    let (table, outside, src) = (table(), Regex::new(OUTSIDE).unwrap(), root().join("src"));
    let (mut breaches, mut seen) = (Vec::new(), BTreeSet::new());
    for file in sources(&src) {
        let name = file.strip_prefix(&src).unwrap();
        let module = name.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs").to_owned();
        if ["lib", "main"].contains(&&*module) {
            continue;
        }
        let allowed = table.get(&module).unwrap_or_else(|| panic!("the table has no row for `{module}`"));
        let code = code(&fs::read_to_string(&file).unwrap());
        let mut used: Vec<_> =
            imports(&code).into_iter().filter(|it| *it != module && !allowed.contains(it)).collect();
        used.extend(
            outside.find(&code).filter(|_| PURE.contains(&&*module)).map(|it| it.as_str().to_owned()),
        );
        // So many steps up lead to the root, which would be a way round the table.
        let to_root = "super::".repeat(name.iter().count() - usize::from(name.ends_with("mod.rs")));
        used.extend(code.contains(&to_root).then_some(to_root));
        breaches.extend(used.iter().map(|it| format!("{} uses {it}", name.display())));
        seen.insert(module);
    }
    assert_eq!(breaches, [""; 0]);
    assert_eq!(seen, table.keys().cloned().collect::<BTreeSet<_>>());
    let users = table.iter().filter(|(_, allowed)| allowed.contains("sim")).map(|(module, _)| module);
    assert_eq!(users.collect::<Vec<_>>(), ["cli"]);
}
