//! An approval is given for what will really happen, by someone who is there.

use ekslift_core::journal::{Approval, Event, Reason};
use ekslift_core::machine::{Prompt, Question};
use ekslift_model::AddonName;
use ekslift_model::upgrade::Phase;
use ekslift_playbook::ClassAmis;
use ekslift_report::Page;

use super::crash_sweep::small;
use super::pinned;
use super::world::{Command, World, simulate};
use crate::Exit;

fn shown_before(world: &World, phase: Phase) -> String {
    let (mut page, question) = (Page::default(), Question::Approve(Approval::Phase(phase)));
    ekslift_report::prompt(&mut page, &Prompt::Machine(&question), &world.run().unwrap());
    page.as_str().into()
}

#[test]
fn after_an_edit_the_question_names_the_new_pins() {
    simulate(small("pinned-ami"), async |world| {
        world.operator.approves = false;
        world.give(Command::RUN).await.stops(Exit::Paused, Reason::Approval);
        let (planned, edited) = ("v1.14.3-eksbuild.9", "v1.13.2-eksbuild.4");
        assert!(shown_before(world, Phase::AddonUpdate).contains(planned));

        world.playbook.addons.insert(AddonName::new("coredns"), pinned(edited));
        for images in world.playbook.nodes.classes.values_mut() {
            *images = ClassAmis::Alias("al2023@latest".into());
        }
        world.give(Command::RESUME).await.stops(Exit::Paused, Reason::Approval);
        let [addons, nodes] = [Phase::AddonUpdate, Phase::KarpenterDrift].map(|it| shown_before(world, it));
        assert!(addons.contains(&format!("coredns: {edited}")) && !addons.contains(planned), "{addons}");
        assert!(nodes.contains("class al2023: al2023@latest") && !nodes.contains("ami-"), "{nodes}");
    });
}

#[test]
fn the_control_plane_is_approved_again_after_a_stop() {
    simulate(small("runbook"), async |world| {
        world.on(|event| *event == Event::FenceRaised, |hands| hands.halt());
        world.give(Command::RUN).await.halts(Reason::Requested);
        world.operator.approves = false;
        world.give(Command::CLEAR_HALT).await.stops(Exit::Paused, Reason::Approval);
        assert_eq!(world.calls("UpdateClusterVersion").len(), 0);
    });
}
