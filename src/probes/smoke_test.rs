//! An HTTP smoke test. Getting no answer fails it, since that is what a user would get.

use std::time::Duration;

use http::StatusCode;

use super::web::{self, Web};
use crate::clock::Clock;
use crate::model::{Reading, all_of, span};
use crate::playbook::SmokeTest;

pub async fn read(test: &SmokeTest, web: &Web, timeout: Duration, clock: &Clock) -> Reading {
    let url = &test.endpoint.url;
    let request = match web::request(&test.endpoint, url.whole().clone()) {
        Ok(request) => request,
        Err(gap) => return Reading::unknown(gap),
    };
    let began = clock.elapsed();
    match clock.within(timeout, web.send(request)).await {
        Err(_) => Reading::bad(format!("{url} gave no answer in {}", span(timeout))).perhaps_offline(),
        Ok(Err(cause)) => Reading::bad(format!("{url} gave no answer: {cause}")).perhaps_offline(),
        Ok(Ok((status, body))) => {
            let took = Reading::of(super::in_milliseconds(clock.elapsed().saturating_sub(began)));
            Reading { fault: fault(test, status, &body).map(|fault| format!("{url} {fault}")), ..took }
        }
    }
}

/// The body may hold anything, so it is never quoted.
fn fault(test: &SmokeTest, status: StatusCode, body: &[u8]) -> Option<String> {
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
