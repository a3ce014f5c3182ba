//! The only place that reads the time or sleeps.
#![allow(clippy::disallowed_methods)]

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

/// A wall clock, which can jump, paired with a monotonic one, which cannot.
#[derive(Clone, Debug)]
pub struct Clock {
    started: Instant,
    /// The wall time at `started`, for a clock that follows the runtime and not the system.
    origin_ms: Option<Arc<AtomicI64>>,
}

/// The error for a call that did not finish within its time limit.
#[derive(Debug, thiserror::Error)]
#[error("no answer within {} s", .0.as_secs())]
pub struct TimedOut(Duration);

impl Clock {
    pub fn system() -> Self {
        Self { started: Instant::now(), origin_ms: None }
    }

    /// A clock that follows the runtime's timer. On a paused runtime, waits take no real time.
    pub fn starting_at(origin: Timestamp) -> Self {
        Self { started: Instant::now(), origin_ms: Some(Arc::new(AtomicI64::new(origin.as_millisecond()))) }
    }

    pub fn now(&self) -> Timestamp {
        let Some(origin_ms) = &self.origin_ms else { return Timestamp::now() };
        let since_epoch = SignedDuration::from_millis(origin_ms.load(Ordering::Relaxed));
        Timestamp::UNIX_EPOCH
            .saturating_add(since_epoch)
            .and_then(|origin| origin.saturating_add(self.elapsed()))
            .unwrap_or(Timestamp::MAX)
    }

    /// Monotonic time since the clock was made. It stands still while the machine sleeps.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    pub async fn within<T>(&self, limit: Duration, call: impl Future<Output = T>) -> Result<T, TimedOut> {
        tokio::time::timeout(limit, call).await.map_err(|_| TimedOut(limit))
    }

    /// Moves the wall time alone, as a time sync or a closed laptop does. The system's clock stays as it is.
    pub fn jump(&self, by: SignedDuration) {
        if let Some(origin_ms) = &self.origin_ms {
            origin_ms.fetch_add(by.as_millis() as i64, Ordering::Relaxed);
        }
    }
}

/// Blocks the thread for real, whatever any `Clock` says.
pub fn block_for(duration: Duration) {
    std::thread::sleep(duration);
}
