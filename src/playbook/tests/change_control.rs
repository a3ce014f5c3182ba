//! The `schedule` and `notify` sections.

use super::{REQUIRED, errors, with};

#[track_caller]
fn assert_told(section: &str, told: &str) {
    let found = errors(format!("{REQUIRED}{section}\n"));
    let said: Vec<_> =
        found.iter().map(|error| format!("{} | {}", error.message, error.suggestion)).collect();
    assert!(said.len() == 1 && said[0].contains(told), "{section}: {said:#?}");
}

#[test]
fn days_and_times_may_be_written_in_many_ways() {
    let read = |window: &str| {
        with(&format!("schedule: {{time_zone: UTC, windows: [{window}]}}")).playbook.settings.schedule
    };
    let clean = read("{days: [fri, sat, sun, mon], from: '09:00', to: '00:00'}");
    for window in [
        "{days: Fri-Mon, from: 9:00, to: 24:00}",
        "{DAYS: 'friday, Sat - MONDAY', from: 09:00:00, to: 0:00, time_zone: utc}",
    ] {
        assert_eq!(read(window), clean, "{window}");
    }
    assert_eq!(
        read("{from: 2027-01-09, to: 2027-01-10}"),
        read("{from: 2027-01-09T00:00, to: 2027-01-11 00:00}")
    );
}

#[test]
fn each_wrong_period_gives_one_error() {
    for (period, told) in [
        ("{days: tuseday}", "did you mean `tuesday`?"),
        ("{days: []}", "names no day"),
        ("{days: t}", "names no day of the week"),
        ("{from: '22:00'}", "has no `to`"),
        ("{from: 10pm, to: '04:00'}", "write `22:00`"),
        ("{from: '22:00', to: '25:00'}", "neither a time of day nor a date"),
        ("{from: '22:00', to: '22:00'}", "ends when it begins"),
        ("{from: '24:00', to: '04:00'}", "write `00:00`"),
        ("{from: 2027-01-09, to: '04:00'}", "a date at one end only"),
        ("{from: 2027-01-09, to: 2027-01-08}", "ends before it begins"),
        ("{from: 2027-02-30, to: 2027-03-08}", "neither a time of day nor a date"),
        ("{from: 2027-01-09T20:00Z, to: 2027-01-10}", "the zone goes in `time_zone`"),
        ("{from: 2027-01-09, to: 2027-01-10, days: mon}", "both dates and `days`"),
        ("{days: mon, time_zone: New York}", "did you mean `America/New_York`?"),
        ("{days: mon, time_zone: '+01:00'}", "use a name like"),
        ("{days: mon, time_zone: ../../etc/passwd}", "is not a time zone"),
        (&["{days: mon}"; 201].join(","), "more than 200 entries"),
    ] {
        assert_told(&format!("schedule: {{time_zone: UTC, freezes: [{period}]}}"), told);
    }
    assert_told("schedule: {windows: [{days: mon}]}", "has no `time_zone`");
}

#[test]
fn hooks_come_alone_or_in_lists() {
    let notify = with(
        "notify: {slack: {url_env: A}, webhook: [{url_env: B, when: Halt}, {url_env: C, when: [stall, finish]}]}",
    );
    let hooks = notify.playbook.settings.notify.hooks;
    let read: Vec<_> =
        hooks.iter().map(|hook| (hook.kind.into_str(), &*hook.url_env, hook.when.len())).collect();
    assert_eq!(read, [("slack", "A", 9), ("webhook", "B", 1), ("webhook", "C", 2)]);
    assert_told("notify: {slack: {url_env: '${HOOK}'}}", "the name alone: `HOOK`");
    assert_told("notify: {slack: {url_env: HOOK, when: [halted]}}", "did you mean `halt`?");
    assert_told("notify: {slack: {url_env: HOOK, when: []}}", "is empty");
}

#[test]
fn a_url_pasted_into_the_playbook_is_not_repeated_in_any_error() {
    for section in [
        "notify: {slack: URL}",
        "notify: {slack: {url: 'URL'}}",
        "notify: {webhook: [{url_env: \"URL\", when: never}]}",
        "notify: {slack: {URL: x}}",
        "notify: [URL]",
        "notify: URL",
        "slack: URL",
        "notify: {slack: {url_env: 'URL}}",
        "notify:\n  slack:\n\turl_env: URL",
    ] {
        for url in [
            "https://planted.example.com/services/T0/planted?key=planted",
            "hooks.slack.com/services/planted",
        ] {
            for error in errors(format!("{REQUIRED}{}\n", section.replace("URL", url))) {
                let shown = error.render(false) + &serde_json::to_string(&error).unwrap();
                assert!(!shown.contains("planted"), "{shown}");
            }
        }
    }
}
