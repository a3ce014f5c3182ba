//! A yes/no prompt at the terminal. Only a line typed while the prompt is showing can answer it.

use std::io::{IsTerminal, stderr, stdin};
use std::thread::JoinHandle;

use ekslift_report::{BOLD, PLAIN, Page, WARN};
use rustix::termios::{QueueSelector, tcflush};

use super::output;

const YES: [&str; 2] = ["y", "yes"];

/// The state of a terminal prompt that is polled for its answer, so that the runner keeps working meanwhile.
#[derive(Default)]
pub struct TerminalPrompt {
    /// The question that is the last thing on the screen.
    showing: Option<String>,
    /// The question that the reader's line would answer.
    open: Option<String>,
    /// The thread that reads stdin. A read cannot be cancelled, so the thread may outlive its question.
    reader: Option<JoinHandle<String>>,
}

impl TerminalPrompt {
    /// Shows the question, and returns `None` until it is answered. With a `name`, only typing that name approves.
    pub fn ask(&mut self, page: &mut Page, question: String, name: Option<&str>) -> Option<bool> {
        let is_open = self.open.as_ref() == Some(&question);
        let typed = self
            .reader
            .take_if(|reader| reader.is_finished())
            .map(|reader| reader.join().unwrap_or_default());
        let typed = if is_open { typed } else { None };
        let mut again = Page::default();
        let page = match (typed, name) {
            (None, _) if self.showing.as_ref() == Some(&question) => return None,
            (None, _) => page,
            (Some(typed), Some(name)) if typed.trim() != name && !is_any_of(&typed, ["", "n", "no"]) => {
                self.showing = None;
                again.line(WARN, "That is not the cluster's name. To stop here, press Enter.")
            }
            (Some(typed), name) => {
                *self = Self::default();
                output::progress(Page::default().end());
                return Some(name.map_or(is_any_of(&typed, YES), |name| typed.trim() == name));
            }
        };
        self.interrupt();
        if !is_open || self.reader.is_none() {
            drop_typed_keys();
        }
        self.reader.get_or_insert_with(|| std::thread::spawn(typed_line));
        page.put(BOLD, &question);
        output::progress(match name {
            Some(name) => page.end().put(PLAIN, format_args!("Type {name} to approve: ")),
            None => page.put(PLAIN, " [y/N] "),
        });
        (self.showing, self.open) = (Some(question.clone()), Some(question));
        None
    }

    /// Ends the prompt's line, so that something else can be printed. The next `ask` shows the prompt again.
    pub fn interrupt(&mut self) {
        if self.showing.take().is_some() {
            output::progress(Page::default().end());
        }
    }

    /// Cancels the open question because the run has moved on. A line typed after this answers nothing.
    pub fn withdraw(&mut self) {
        self.interrupt();
        self.open = None;
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn has_answer(&self) -> bool {
        self.is_open() && self.reader.as_ref().is_some_and(JoinHandle::is_finished)
    }
}

pub fn is_possible() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

/// Asks a yes/no question and blocks until it is answered. With no terminal, the answer is no.
pub fn confirms(question: &str) -> bool {
    is_possible() && {
        drop_typed_keys();
        output::progress(Page::default().end().put(BOLD, question).put(PLAIN, " [y/N] "));
        is_any_of(&typed_line(), YES)
    }
}

/// A key pressed during the last long wait must not answer a question that nobody has seen.
fn drop_typed_keys() {
    let _ = tcflush(stdin(), QueueSelector::IFlush);
}

/// Reads one line from stdin. Returns an empty string at the end of the input.
pub fn typed_line() -> String {
    stdin().lines().next().and_then(Result::ok).unwrap_or_default()
}

fn is_any_of<const N: usize>(typed: &str, words: [&str; N]) -> bool {
    words.iter().any(|word| typed.trim().eq_ignore_ascii_case(word))
}
