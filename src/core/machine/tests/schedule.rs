//! A step starts only if it should end within the window. The fixture's clock says Tuesday, just after 09:00 UTC.

use super::*;

fn window<'a>(f: &'a mut Fixture, window: &str) -> &'a mut Fixture {
    f.configure(&format!("schedule: {{time_zone: UTC, windows: [{window}]}}"))
}

table! {
    upgrade: f = Fixture::at(Phase::ControlPlane);

    "an open window with room lets the step ask" { window(&mut f, "{days: tue}") }
        => [asks(Phase::ControlPlane)]
    "nobody is asked while the window is closed" { window(&mut f, "{days: sat}") }
        => [stops(Reason::Window, [])]
    "a window that closes too soon is not used" { window(&mut f, r#"{days: tue, from: "08:00", to: "09:10"}"#) }
        => [stops(Reason::Window, [])]
    "an update under way is followed past the window" { window(f.send(UpdateStatus::InProgress), "{days: sat}") }
        => [waits(Timer::Update, [])]
}

table! {
    rollback: f = Fixture::at(Phase::RollbackImages);

    "a rollback ignores the schedule" { window(&mut f, "{days: sat}") }
        => [RaisesFence, AndSoOn]
}
