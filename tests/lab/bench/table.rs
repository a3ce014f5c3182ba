//! The figures beside their targets, as a Markdown table that also lines up in a terminal.

use std::fmt;

/// A figure, or why there is none.
pub type Figure = Result<f64, String>;

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Milliseconds,
    Megabytes,
    Kilobytes,
    Times,
    Percent,
    PerSecond,
    Count,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The figure only explains another.
    None,
    Under(f64),
    AtMost(f64),
    AtLeast(f64),
}

impl Unit {
    fn show(self, number: impl fmt::Display) -> String {
        let suffix = match self {
            Self::Seconds => " s",
            Self::Milliseconds => " ms",
            Self::Megabytes => " MB",
            Self::Kilobytes => " kB",
            Self::Times => "×",
            Self::Percent => "%",
            Self::PerSecond => "/s",
            Self::Count => "",
        };
        format!("{number}{suffix}")
    }

    fn rounded(self, figure: f64) -> String {
        let places = match self {
            Self::Count => 0,
            Self::Times if figure < 1.1 => 3,
            _ if figure < 10.0 => 2,
            _ if figure < 100.0 => 1,
            _ => 0,
        };
        self.show(format_args!("{figure:.places$}"))
    }
}

pub fn ratio(over: &Figure, under: &Figure) -> Figure {
    Ok(over.clone()? / under.clone()?)
}

/// One figure out of each build's result.
pub fn of<T>(results: &[Result<T, String>], pick: impl Fn(&T) -> f64) -> Vec<Figure> {
    results.iter().map(|result| result.as_ref().map(&pick).map_err(String::clone)).collect()
}

pub struct Table {
    builds: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(builds: Vec<String>) -> Self {
        let count = builds.len();
        let heading = ["Measure".into(), "Target".into()].into_iter().chain(builds).chain(["Verdict".into()]);
        Self { builds: count, rows: vec![heading.collect()] }
    }

    /// A figure for each build, of which the last is judged.
    pub fn row(&mut self, measure: impl Into<String>, unit: Unit, target: Target, figures: Vec<Figure>) {
        let judged = figures.last().and_then(|figure| figure.clone().ok());
        let (wanted, met) = match target {
            Target::None => (String::new(), None),
            Target::Under(limit) => (format!("under {}", unit.show(limit)), judged.map(|it| it < limit)),
            Target::AtMost(limit) => (format!("at most {}", unit.show(limit)), judged.map(|it| it <= limit)),
            Target::AtLeast(limit) => {
                (format!("at least {}", unit.show(limit)), judged.map(|it| it >= limit))
            }
        };
        let verdict = match met {
            Some(true) => "met",
            Some(false) => "missed",
            None if wanted.is_empty() => "",
            None => "no figure",
        };
        let cells = figures.into_iter().map(|figure| figure.map_or_else(|why| why, |it| unit.rounded(it)));
        let row: Vec<_> = [measure.into(), wanted].into_iter().chain(cells).chain([verdict.into()]).collect();
        eprintln!("  {}", row.join(" | "));
        self.rows.push(row);
    }

    /// A figure that is no build's, such as kubectl's.
    pub fn shared(&mut self, measure: impl Into<String>, unit: Unit, figure: &Figure) {
        self.row(measure, unit, Target::None, vec![figure.clone(); self.builds]);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.builds + 3).map(width).collect();
        let rule: Vec<_> = widths.iter().map(|width| "-".repeat(*width)).collect();
        for row in self.rows[..1].iter().chain([&rule]).chain(&self.rows[1..]) {
            for (cell, &width) in row.iter().zip(&widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

#[test]
fn only_the_last_build_is_judged_and_a_missing_figure_meets_no_target() {
    let mut table = Table::new(vec!["old".into(), "new".into()]);
    table.row("a", Unit::Seconds, Target::Under(2.0), vec![Ok(1.0), Ok(2.0)]);
    table.row("b", Unit::Times, Target::AtLeast(12.0), vec![Err("n/a".into()), Ok(12.0)]);
    table.row("c", Unit::Count, Target::AtMost(0.0), vec![Ok(0.0), Err("exit 1".into())]);
    let expected = "\
        | Measure | Target       | old    | new    | Verdict   |\n\
        | ------- | ------------ | ------ | ------ | --------- |\n\
        | a       | under 2 s    | 1.00 s | 2.00 s | missed    |\n\
        | b       | at least 12× | n/a    | 12.0×  | met       |\n\
        | c       | at most 0    | 0      | exit 1 | no figure |\n";
    assert_eq!(table.to_string(), expected);
}
