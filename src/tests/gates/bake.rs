//! The rest between the add-ons and the nodes.

use std::time::Duration;

use ekslift_core::journal::{Event, Limits, Reason, Record};
use jiff::SignedDuration;

use super::outside::{Mood, Outside};
use super::{ERROR_RATE, gated, samples, time_of, turn};
use crate::Exit;
use crate::tests::world::Command;
use crate::tests::{NEW, minutes, world};

fn begins(event: &Event) -> bool {
    *event == Event::BakeStarted
}

#[test]
fn a_bake_keeps_its_end_through_a_crash_and_a_take_over() {
    gated(ERROR_RATE, async |world, _| {
        world.playbook.bake = minutes(40);
        world.on(begins, |hands| hands.later(minutes(10), world::Hands::kill));
        world.give(Command::RUN).await.was_killed();
        let (began, status) = (time_of(world, begins), world.operator.waits.last().unwrap().clone());
        assert_eq!(status.bake_until, Some(began + minutes(40)));
        assert!(status.rollback_deadline > status.bake_until && world.nodes_on(NEW) == 0);

        world.on(
            |event| matches!(event, Event::RunResumed { .. }),
            |hands| hands.later(minutes(5), world::Hands::kill),
        );
        world.give(Command::RESUME).await.was_killed();
        world.pass(minutes(5)).await;
        let mut colleague = world.colleague();
        colleague.network = Some(Outside::default().network(&colleague));
        let story = colleague.give(Command::TAKE_OVER).await.exits(Exit::Done).story();
        let baked = time_of(&colleague, |event| *event == Event::BakeEnded).duration_since(began);
        assert_eq!(baked.as_secs(), 40 * 60, "{story}");
        assert_eq!(colleague.count(begins), 0);
        colleague.assert_upgraded();
    });
}

#[test]
fn a_bake_is_watched_and_can_be_cut_short() {
    gated(ERROR_RATE, async |world, outside| {
        world.playbook.bake = Duration::from_hours(8 * 24);
        turn(world, begins, &outside, Mood::Bad);
        let ended = world.give(Command::RUN).await;
        assert!(ended.story().contains("control plane back until 2026-12-08"), "{}", ended.story());
        assert!(ended.story().contains("which is before the bake ends"));
        ended.halts(Reason::Failed);

        outside.set(Mood::Vague);
        world.give(Command::RESUME).await.halts(Reason::Stalled);
        assert_eq!((world.waves().len(), world.count(begins)), (0, 2));

        outside.set(Mood::Well);
        world.playbook.bake = Duration::ZERO;
        world.finish_with(Command::RESUME).await;
    });
}

#[test]
fn samples_take_little_room() {
    gated(&format!("\n  interval: 30s{ERROR_RATE}"), async |world, _| {
        world.playbook.bake = minutes(60);
        let not_after = Some(world.clock.now() + minutes(45));
        let limits = Limits { until: None, not_after };
        world.give(Command::Run(limits)).await.stops(Exit::Paused, Reason::TimeLimit);

        let mut records = world.records();
        records.drain(..=records.iter().position(|record| begins(&record.event)).unwrap());
        records.retain(|record| matches!(record.event, Event::Sampled { .. }));
        let baked = world.clock.now().duration_since(time_of(world, begins));
        let bytes = serde_json::to_vec(&records).unwrap().len() as f64;
        let a_day = bytes * SignedDuration::from_hours(24).div_duration_f64(baked);
        println!("nine gates: {a_day:.0} bytes a day");
        assert!(
            a_day < 1.5e6 && records.len() as i64 <= baked.as_mins() / 5 + 2,
            "{a_day}, {}",
            records.len()
        );
        assert!(samples(world)["error-rate"].len() as i64 >= baked.as_secs() / 31);
        let text = serde_json::to_string(&records).unwrap();
        assert_eq!(serde_json::from_str::<Vec<Record>>(&text).unwrap(), records);
    });
}
