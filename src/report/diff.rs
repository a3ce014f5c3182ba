//! The lines of a diff or of a Terraform plan, coloured by their first character.

use super::{BOLD, DIM, GOOD, PLAIN, Page, WARN};

pub fn diff<'a>(page: &mut Page, indent: &str, lines: impl IntoIterator<Item = &'a str>) {
    for line in lines.into_iter().filter(|line| !line.starts_with("--- ")) {
        match line.strip_prefix("+++ ") {
            Some(file) => page.line(BOLD, format_args!("{indent}{file}")),
            None => {
                let style = match line.chars().next() {
                    Some('+') => GOOD,
                    Some('-') => WARN,
                    Some('@') => DIM,
                    _ => PLAIN,
                };
                page.line(style, format_args!("{indent}{line}"))
            }
        };
    }
}
