//! A seeded mutation fuzzer. `EKSLIFT_FUZZ=2m cargo test fuzz_ -- --test-threads 1 --show-output` goes on for longer.

mod mutate;
mod parsers;

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// Far beyond what any input needs, on any machine.
const HANG: Duration = Duration::from_secs(60);
const MOST_MEMORY: u64 = 1 << 30;
/// What the command line's own thread has.
const STACK: usize = 8 << 20;
/// Inputs that were accepted are mutated again, which leads further from the seeds.
const MOST_KEPT: usize = 64;

/// Gives `target` mutants of `seeds`, and fails if it panics, hangs or hoards memory. It says whether it
/// accepted the input. `usual` is the number of mutants without `EKSLIFT_FUZZ`.
pub fn fuzz(name: &str, usual: u64, seeds: Vec<Vec<u8>>, target: impl Fn(&[u8]) -> bool + Send + 'static) {
    let lasting = std::env::var("EKSLIFT_FUZZ").ok().map(|text| humantime::parse_duration(&text).unwrap());
    let seed = std::env::var("EKSLIFT_FUZZ_SEED").map_or(0, |seed| seed.parse().unwrap());
    let latest = Arc::new(Mutex::new(Vec::new()));
    let (progress, reports) = mpsc::channel();
    let current = latest.clone();
    let work = move || {
        assert!(seeds.iter().all(|seed| target(seed)), "a seed is refused");
        let (mut dice, mut pool, started) = (Rng::with_seed(seed), seeds.clone(), Instant::now());
        let (mut tried, mut accepted) = (0_u64, 0_u64);
        while lasting.map_or(tried < usual, |lasting| started.elapsed() < lasting) {
            let from = if dice.bool() { &seeds } else { &pool };
            let input = mutate::mutant(&from[dice.usize(..from.len())], &mut dice);
            current.lock().unwrap().clone_from(&input);
            tried += 1;
            if target(&input) {
                accepted += 1;
                if pool.len() >= MOST_KEPT {
                    pool.swap_remove(dice.usize(..pool.len()));
                }
                pool.push(input);
            }
            // Only a long run has the process to itself.
            assert!(lasting.is_none() || peak_memory() < MOST_MEMORY, "it took over 1 GiB");
            let _ = progress.send(());
        }
        (tried, accepted)
    };
    let worker = std::thread::Builder::new().stack_size(STACK).spawn(work).unwrap();
    let silence = loop {
        if let Err(silence) = reports.recv_timeout(HANG) {
            break silence;
        }
    };
    let has_hung = silence == mpsc::RecvTimeoutError::Timeout;
    let Some((tried, accepted)) = (!has_hung).then(|| worker.join().ok()).flatten() else {
        let path = std::env::temp_dir().join(format!("ekslift-fuzz-{name}"));
        std::fs::write(&path, &*latest.lock().unwrap()).unwrap();
        panic!("{name} {} on the input in {}", if has_hung { "hung" } else { "failed" }, path.display());
    };
    println!("{name}: {tried} executions, {accepted} accepted");
    assert!(accepted < tried || tried < 100, "nothing was refused, so the mutations are too mild");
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
