//! Sends notices to Slack and to webhooks, in the background. Nothing that goes wrong here reaches the run.
//!
//! A URL is a secret. It is read from the environment, and no error of the HTTP client is ever shown.

mod body;

use std::time::Duration;

use ekslift_model::clock::Clock;
use ekslift_model::text::variable_name;
use ekslift_playbook::{Hook, Notice};
use reqwest::{Client, StatusCode, Url};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use self::body::body;

const DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// How long the last notices may delay the exit.
const GRACE: Duration = Duration::from_secs(5);

/// A background sender of notices to the playbook's Slack and webhook URLs.
pub struct Notifier {
    channels: Vec<Channel>,
    errors: mpsc::UnboundedReceiver<String>,
    clock: Clock,
}

/// One hook's queue and task. Each hook has its own, so that a hook that hangs delays no other.
struct Channel {
    hook: Hook,
    queue: mpsc::UnboundedSender<Notice>,
    task: JoinHandle<()>,
}

impl Notifier {
    pub fn new(hooks: &[Hook], clock: Clock) -> Self {
        let (error_sender, errors) = mpsc::unbounded_channel();
        let mut channels = Vec::new();
        for hook in hooks {
            match address(hook) {
                Ok(url) => {
                    let (queue, notices) = mpsc::unbounded_channel();
                    let task = tokio::spawn(deliver_queued(
                        hook.clone(),
                        url,
                        notices,
                        error_sender.clone(),
                        clock.clone(),
                    ));
                    channels.push(Channel { hook: hook.clone(), queue, task });
                }
                Err(why) => drop(error_sender.send(why)),
            }
        }
        Self { channels, errors, clock }
    }

    pub fn send(&self, notice: &Notice) {
        for channel in self.channels.iter().filter(|channel| channel.hook.when.contains(&notice.event)) {
            let _ = channel.queue.send(notice.clone());
        }
    }

    /// The errors since the last call.
    pub fn take_errors(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.errors.try_recv().ok()).collect()
    }

    /// Waits briefly for queued notices to be sent, and returns the remaining errors.
    pub async fn finish(&mut self) -> Vec<String> {
        let clock = self.clock.clone();
        let drained = self.channels.drain(..).map(|Channel { hook, queue, task }| {
            drop(queue);
            let ended = clock.within(GRACE, task);
            async move { ended.await.err().map(|why| undelivered(&hook, &why.to_string())) }
        });
        let late = futures::future::join_all(drained).await;
        self.take_errors().into_iter().chain(late.into_iter().flatten()).collect()
    }
}

/// The hook's URL, from its environment variable. The error is a message for the user.
pub fn address(hook: &Hook) -> Result<Url, String> {
    let text = std::env::var_os(&hook.url_env).unwrap_or_default();
    let text = text.to_string_lossy();
    let problem = match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => return Ok(url),
        _ if text.trim().is_empty() => "is not set",
        _ => "holds no HTTP URL",
    };
    Err(format!("{} {problem}, so `notify.{}` sends nothing there", variable_name(&hook.url_env), hook.kind))
}

fn undelivered(hook: &Hook, why: &str) -> String {
    format!("a notification to the URL in {} failed: {why}", hook.url_env)
}

async fn deliver_queued(
    hook: Hook,
    url: Url,
    mut notices: mpsc::UnboundedReceiver<Notice>,
    error_sender: mpsc::UnboundedSender<String>,
    clock: Clock,
) {
    while let Some(notice) = notices.recv().await {
        if let Err(why) = deliver(&url, &body(&notice, hook.kind), &clock).await {
            let _ = error_sender.send(undelivered(&hook, &why));
        }
    }
}

async fn deliver(url: &Url, body: &serde_json::Value, clock: &Clock) -> Result<(), String> {
    // A redirect would hand the notice, and the URL as its referrer, to someone else.
    let client = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("ekslift/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(|_| "TLS could not be set up; check this machine's CA certificates")?;
    let mut pauses = RETRY_PAUSES.into_iter();
    loop {
        let (why, is_retryable) =
            match clock.within(DEADLINE, client.post(url.clone()).json(body).send()).await {
                Ok(Ok(reply)) if reply.status().is_success() => return Ok(()),
                Ok(Ok(reply)) => {
                    let status = reply.status();
                    (
                        format!("HTTP {status}"),
                        status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                    )
                }
                Ok(Err(error)) if error.is_connect() => {
                    ("no connection could be made, or TLS failed".into(), true)
                }
                Ok(Err(_)) => ("the connection broke".into(), true),
                Err(late) => (late.to_string(), true),
            };
        if !is_retryable {
            return Err(why);
        }
        clock.sleep(pauses.next().ok_or(why)?).await;
    }
}
