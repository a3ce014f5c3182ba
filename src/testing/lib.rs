//! What the tests of several crates share: a fuzzer on top of proptest, and gzip.
//!
//! `EKSLIFT_FUZZ=100 cargo test fuzz_ -- --show-output` tries 100 times as many inputs.

#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout, reason = "only tests use this crate")]

mod mutation;

use std::cell::Cell;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

/// Far beyond what any input needs, on any machine.
const HANG: Duration = Duration::from_secs(60);
const MOST_MEMORY: u64 = 1 << 30;
/// What the command line's own thread has.
const STACK: usize = 8 << 20;

/// Gives `target` changed copies of `seeds`, and fails if it panics, hangs or hoards memory. A failing input is
/// shrunk to the fewest changes, and saved. `target` says whether it accepted the input.
pub fn fuzz(name: &str, cases: u32, seeds: Vec<Vec<u8>>, target: impl Fn(&[u8]) -> bool + Send + 'static) {
    let times: Option<u32> = std::env::var("EKSLIFT_FUZZ").ok().map(|times| times.parse().unwrap());
    let config = Config {
        cases: cases * times.unwrap_or(1),
        rng_seed: RngSeed::Fixed(std::env::var("EKSLIFT_FUZZ_SEED").map_or(0, |seed| seed.parse().unwrap())),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let (trying, tries) = mpsc::channel();
    let work = move || {
        assert!(seeds.iter().all(|seed| target(seed)), "a seed is refused");
        let (cases, accepted) = (config.cases, Cell::new(0));
        let result = TestRunner::new(config).run(&mutation::mutants(seeds), |input| {
            let _ = trying.send(input.clone());
            accepted.set(accepted.get() + u32::from(target(&input)));
            // Other tests share the process in a usual run, so only a long one has a meaningful peak.
            assert!(times.is_none() || peak_memory() < MOST_MEMORY, "it took over 1 GiB");
            Ok(())
        });
        result.map(|()| (cases, accepted.get()))
    };
    let worker = std::thread::Builder::new().stack_size(STACK).spawn(work).unwrap();
    let mut latest = Vec::new();
    loop {
        match tries.recv_timeout(HANG) {
            Ok(input) => latest = input,
            Err(RecvTimeoutError::Timeout) => fail(name, "hung", &latest),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    match worker.join().unwrap() {
        Ok((tried, accepted)) => {
            println!("{name}: {tried} executions, {accepted} accepted");
            assert!(accepted < tried || tried < 100, "nothing was refused, so the mutations are too mild");
        }
        Err(TestError::Fail(_, input)) => fail(name, "failed", &input),
        Err(TestError::Abort(why)) => panic!("{name}: {why}"),
    }
}

fn fail(name: &str, how: &str, input: &[u8]) -> ! {
    let path = std::env::temp_dir().join(format!("ekslift-fuzz-{name}"));
    std::fs::write(&path, input).unwrap();
    panic!("{name} {how} on the input in {}", path.display());
}

/// In bytes, or 0 where the system does not say.
fn peak_memory() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    peak.map_or(0, |kibibytes| kibibytes.parse::<u64>().unwrap() << 10)
}

pub fn texts<const N: usize>(texts: [&str; N]) -> Vec<Vec<u8>> {
    texts.map(Vec::from).into()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut content = Vec::new();
    std::io::Read::read_to_end(&mut flate2::read::GzDecoder::new(bytes), &mut content).unwrap();
    content
}

#[test]
#[should_panic(expected = "planted failed on the input in")]
fn a_planted_overflow_is_found() {
    fuzz("planted", 2000, texts(["wait 5m"]), |input| {
        let digits: String = input.iter().copied().filter(u8::is_ascii_digit).map(char::from).collect();
        digits.parse::<u32>().is_ok_and(|minutes| minutes * 60 > 59)
    });
}
