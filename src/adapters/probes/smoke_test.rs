//! An HTTP smoke test. Getting no answer fails it, since that is what a user would get.

use std::time::Duration;

use ekslift_model::clock::Clock;
use ekslift_model::text::{all_of, span};
use ekslift_model::upgrade::Reading;
use ekslift_playbook::SmokeTest;
use http::StatusCode;

use super as probes;
use super::{Web, web};

pub async fn read(test: &SmokeTest, web: &Web, timeout: Duration, clock: &Clock) -> Reading {
    let url = &test.endpoint.url;
    let request = match web::request(&test.endpoint, url.whole().clone()) {
        Ok(request) => request,
        Err(error) => return Reading::unknown(error),
    };
    let began = clock.elapsed();
    match clock.within(timeout, web.send(request)).await {
        Err(_) => Reading::bad(format!("{url} gave no answer in {}", span(timeout))).perhaps_offline(),
        Ok(Err(cause)) => Reading::bad(format!("{url} gave no answer: {cause}")).perhaps_offline(),
        Ok(Ok((status, body))) => {
            let took = Reading::of(probes::in_milliseconds(clock.elapsed().saturating_sub(began)));
            Reading { fault: mismatch(test, status, &body).map(|fault| format!("{url} {fault}")), ..took }
        }
    }
}

/// Why the reply fails the test, if it does. The body may hold secrets, so it is never quoted.
fn mismatch(test: &SmokeTest, status: StatusCode, body: &[u8]) -> Option<String> {
    let any_success = test.statuses.is_empty();
    if !(test.statuses.contains(&status.as_u16()) || (any_success && status.is_success())) {
        let wanted = if any_success { "2xx".into() } else { all_of(&test.statuses) };
        let hint = if status.is_redirection() { "; redirects are not followed" } else { "" };
        return Some(format!("answered {}, not {wanted}{hint}", status.as_u16()));
    }
    if let Some(text) =
        test.body_contains.as_ref().filter(|text| !String::from_utf8_lossy(body).contains(*text))
    {
        return Some(format!("answered without `{text}`"));
    }
    let matches = |pattern: &&String| regex::bytes::Regex::new(pattern).is_ok_and(|it| it.is_match(body));
    let unmatched = test.body_matches.as_ref().filter(|pattern| !matches(pattern));
    unmatched.map(|pattern| format!("answered with nothing that matches `{pattern}`"))
}
