//! The live view in a terminal, and output where there is none.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use anstream::adapter::strip_str;
use nix::sys::signal::Signal::SIGKILL;
use rexpect::process::{PtyProcess, WaitStatus};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};
use unicode_width::UnicodeWidthStr;

use crate::cluster::{Cluster, SMALL_UPDATES};
use crate::support::{PATIENCE, eventually};

const TITLE: &str = "── demo  1.34 → 1.35";
const IN_A_WAVE: &str = "Waiting for Karpenter to replace wave 1";
/// How the first frame for a new size begins.
const ERASE: &[u8] = b"\r\x1b[2K\x1b[C\x1b[J";

/// A process on a terminal of 80 by 24, and what that terminal shows.
struct Screen {
    process: PtyProcess,
    keyboard: File,
    emulator: Arc<Mutex<Emulator>>,
}

/// It takes in what was written only when it is looked at, so that a resize can fall between two frames.
struct Emulator {
    parser: vt100::Parser,
    written: Vec<u8>,
    taken: usize,
}

impl Emulator {
    fn after(&mut self, bytes: usize) -> &mut vt100::Screen {
        self.parser.process(&self.written[self.taken..bytes]);
        self.taken = bytes;
        self.parser.screen_mut()
    }

    fn screen(&mut self) -> &mut vt100::Screen {
        self.after(self.written.len())
    }

    /// A frame turns wrapping off, then on again, and ends by moving the cursor up.
    fn is_between_frames(&self) -> bool {
        let written = String::from_utf8_lossy(&self.written);
        let has_ended = |frame: &str| frame.split_once("\x1b[?7h").is_some_and(|(_, end)| end.contains('A'));
        written.rsplit_once("\x1b[?7l").is_none_or(|(_, frame)| has_ended(frame))
    }

    fn start_of_frame_for(&self, columns: u16) -> Option<usize> {
        (self.taken..self.written.len()).filter(|at| self.written[*at..].starts_with(ERASE)).find(|at| {
            let frame = String::from_utf8_lossy(&self.written[*at..]);
            let rows: Vec<_> = frame.splitn(3, '\n').collect();
            matches!(rows[..], [_, first, _] if is_title(strip_str(first).to_string().trim(), columns))
        })
    }
}

fn is_title(row: &str, columns: u16) -> bool {
    row.starts_with("── ") && row.ends_with(['─', '…']) && row.width() + 1 == usize::from(columns)
}

fn cells(count: u16) -> NonZeroU16 {
    count.try_into().unwrap()
}

impl Screen {
    fn open(mut command: Command) -> Self {
        command.stdin(Stdio::inherit());
        let mut process = PtyProcess::new(command).unwrap();
        process.set_kill_timeout(Some(0));
        let (keyboard, mut output) = (process.get_file_handle().unwrap(), process.get_file_handle().unwrap());
        let parser = vt100::Parser::new(cells(24), cells(80), 1000);
        let emulator = Arc::new(Mutex::new(Emulator { parser, written: Vec::new(), taken: 0 }));
        let screen = Self { process, keyboard, emulator: emulator.clone() };
        screen.announce_size(80, 24);
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 14];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                emulator.lock().unwrap().written.extend(&bytes[..length]);
            }
        });
        screen
    }

    fn of(cluster: &Cluster, args: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = cluster.command(args);
        command.env("TERM", "xterm-256color").envs(variables.iter().copied());
        Self::open(command)
    }

    fn announce_size(&self, columns: u16, rows: u16) {
        tcsetwinsize(&self.keyboard, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
    }

    /// Frames that were on their way get the size that they were drawn for. No program can call them back.
    fn resize(&self, columns: u16, rows: u16) {
        self.announce_size(columns, rows);
        eventually("a frame of the new size", || {
            let mut emulator = self.emulator.lock().unwrap();
            let start = emulator.start_of_frame_for(columns)?;
            emulator.after(start).set_size(cells(rows), cells(columns));
            Some(())
        });
    }

    fn types(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the screen is like this.
    #[track_caller]
    fn comes_to(&self, is_so: impl Fn(&str) -> bool) -> String {
        let began = std::time::Instant::now();
        loop {
            let mut emulator = self.emulator.lock().unwrap();
            let (shown, is_whole) = (emulator.screen().contents(), emulator.is_between_frames());
            drop(emulator);
            if is_whole && is_so(&shown) {
                return shown;
            }
            assert!(began.elapsed() < PATIENCE, "the screen stayed at\n{shown}");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        self.comes_to(|shown| shown.contains(text))
    }

    /// The scrollback, and then the screen.
    fn history(&self) -> String {
        let mut screen = self.emulator.lock().unwrap().screen().clone();
        let mut history = String::new();
        for back in (1..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            history += &(screen.rows(0, 200).next().unwrap() + "\n");
        }
        screen.set_scrollback(0);
        history + &screen.contents()
    }

    fn written(&self) -> String {
        String::from_utf8_lossy(&self.emulator.lock().unwrap().written).into()
    }

    #[track_caller]
    fn exits(&self, code: i32) {
        let status = self.process.wait().unwrap();
        assert!(
            matches!(status, WaitStatus::Exited(_, exit) if exit == code),
            "{status:?}\n{}",
            self.history()
        );
    }

    fn modes(&self) -> String {
        let (mut emulator, line) = (self.emulator.lock().unwrap(), tcgetattr(&self.keyboard).unwrap());
        let screen = emulator.screen();
        format!(
            "{:?}",
            (
                screen.hide_cursor(),
                screen.alternate_screen(),
                screen.fgcolor(),
                screen.dim(),
                line.local_modes
            )
        )
    }
}

#[test]
fn the_view_stays_below_the_story_through_prompts_resizes_and_ctrl_c() {
    let cluster = Cluster::with_closed_budget();
    cluster.edit_playbook(|text| text + "ticket: \"变更 $(id) \\u202E<b>\"\n");
    let mut screen = Screen::of(&cluster, &["run"], &[]);
    assert!(!screen.shows("Type demo to approve:").contains(TITLE));
    let modes = screen.modes();
    screen.types("demo\n");
    for phase in ["addon-update", "karpenter-drift"] {
        screen.shows(&format!("{phase} on demo? [y/N]"));
        screen.types("y\n");
    }
    let whole = |shown: &str| shown.contains(TITLE) && shown.contains(IN_A_WAVE);
    let shown = screen.comes_to(whole);
    for part in
        ["变更 $(id) \\u{202e}<b>", "wave 1 of general: the canary", "✓ control-plane", "draining", " left"]
    {
        assert!(shown.contains(part), "no {part} in\n{shown}");
    }

    for (columns, rows) in [(100, 30), (44, 30), (40, 12), (9, 12), (80, 24)] {
        // This emulator cuts rows where others rewrap them, so the story is read before it gets that narrow.
        if columns == 9 {
            let history = screen.history();
            assert!(history.contains("wave 1: the canary of pool"), "{history}");
        }
        screen.resize(columns, rows);
        screen.comes_to(|shown| {
            let titles: Vec<_> = shown.lines().filter(|row| row.starts_with("── ")).collect();
            matches!(titles[..], [title] if is_title(title, columns))
        });
    }
    screen.comes_to(whole);
    screen.types("stray keys\n\x03");
    screen.exits(4);
    screen.shows("--clear-halt");
    let history = screen.history();
    assert!(!history.contains("─ Ctrl-C") && !history.contains("Waiting for"), "{history}");
    let story = ["approved by", "halting:", TITLE, "▸ karpenter-drift", "halted at"];
    assert!(story.map(|part| history.find(part).expect(part)).is_sorted(), "{history}");
    assert_eq!(screen.modes(), modes);
}

#[test]
fn a_run_can_be_watched_with_no_colour_or_with_no_cursor() {
    let (cluster, runner) = Cluster::mid_wave();
    let watch = |variable| Screen::of(&cluster, &["status", "--watch"], &[variable]);
    let [colourless, mut coloured, mut killed] = [("NO_COLOR", "1"), ("CI", ""), ("CI", "false")].map(watch);
    let plain = [("TERM", "dumb"), ("CI", "true")].map(watch);

    let has_style = |written: &str| written.contains("\x1b[0m");
    for (screen, styled) in [(&colourless, false), (&coloured, true), (&killed, true)] {
        screen.shows(IN_A_WAVE);
        assert_eq!(has_style(&screen.written()), styled);
    }
    let modes = killed.modes();
    killed.process.signal(SIGKILL).unwrap();
    killed.process.wait().unwrap();
    assert_eq!(killed.modes(), modes);
    coloured.types("\x03");
    coloured.exits(0);
    coloured.comes_to(|shown| shown.contains("Progressing") && !shown.contains(TITLE));
    plain.iter().for_each(|screen| drop(screen.shows("Progressing")));

    cluster.open_budget();
    runner.finish().exits(0);
    for screen in [&colourless, &plain[0], &plain[1]] {
        screen.exits(0);
        screen.shows("done: demo is on 1.35");
    }
    assert!(colourless.history().contains("✓ verify"));
    assert!(!plain[0].written().contains('\x1b') && !plain[1].written().contains("\x1b[2K"));
}

#[test]
fn a_closed_pipe_does_not_abandon_a_run() {
    let cluster = Cluster::small();
    let first = ["run", "--yes", "--until", "control-plane", "--output", "json"];
    for args in [&first[..], &["resume", "--yes"], &["status"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = cluster.command(args);
        command.env("EKSLIFT_LOG", "debug").stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(0), "{args:?}");
    }
    cluster.assert_upgraded(&SMALL_UPDATES);
}
