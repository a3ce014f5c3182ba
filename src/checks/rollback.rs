//! Would EKS take the control plane back? Asked first, so that nodes are not returned for nothing.

use super::{Check, Subject};
use crate::model::*;

pub const ELIGIBILITY: Check = Check::blocking("rollback-eligibility", eligibility)
    .finds("A condition of EKS's for a rollback that is not met")
    .all_well("EKS's conditions for a rollback are met");

fn eligibility(subject: &Subject) -> Seen<Vec<Finding>> {
    let (from, to) = (subject.playbook.from, subject.playbook.to);
    let cluster = subject.seen.cluster()?;
    if cluster.version == from {
        return Ok(vec![Finding::pass(&cluster.name, format!("the control plane is on {from}"))]);
    }
    const LESS: &str = "`ekslift rollback` can still return the nodes and add-ons";
    let block = |message: String, fix: &str| Finding::block(&cluster.name, message, fix);
    if cluster.version != to {
        return Ok(vec![block(
            format!("it is on {}, and EKS goes back one minor only", cluster.version),
            LESS,
        )]);
    }

    let mut findings = Vec::new();
    let upgrades = subject.seen.updates(&UpdateTarget::Cluster)?.iter();
    let upgraded_at = upgrades
        .filter(|update| update.moves_to(&to.to_string()))
        .filter_map(|update| update.created_at)
        .max();
    match upgraded_at.and_then(|start| start.checked_add(ROLLBACK_WINDOW).ok()) {
        None => findings.push(block(format!("EKS lists no in-place upgrade to {to}"), LESS)),
        Some(deadline) if subject.now > deadline => {
            findings.push(block(format!("EKS's 7 days ended on {}", moment(deadline)), LESS));
        }
        Some(_) => {}
    }
    match subject.seen.offerings()?.get(&from).map(|offering| offering.support) {
        None | Some(Support::Ended) => findings.push(block(format!("EKS no longer supports {from}"), LESS)),
        Some(Support::Extended) if !cluster.extended_support => findings.push(block(
            format!("{from} is in extended support, which the cluster's upgrade policy rules out"),
            &format!(
                "`aws eks update-cluster-config --name {} --upgrade-policy supportType=EXTENDED`",
                cluster.name
            ),
        )),
        Some(_) => {}
    }
    // The rollback itself returns Karpenter's nodes and tries the groups; EKS returns Auto Mode's.
    let stays =
        |node: &&Node| !node.kind.drifts() && node.kind != NodeKind::ManagedGroup && !subject.lags(node);
    findings.extend(subject.seen.nodes()?.values().filter(stays).map(|node| too_new(subject, node)));
    Ok(findings)
}

/// What the rollback's own phases should have mended by the time that the control plane's turn comes.
pub const LEFT_AHEAD: Check = Check::blocking(ELIGIBILITY.id, left_ahead);

fn left_ahead(subject: &Subject) -> Seen<Vec<Finding>> {
    let (seen, from) = (subject.seen, subject.playbook.from);
    let is_ahead = |node: &&Node| node.kind == NodeKind::ManagedGroup && !subject.lags(node);
    let mut findings: Vec<_> =
        seen.nodes()?.values().filter(is_ahead).map(|node| too_new(subject, node)).collect();
    for (name, addon) in seen.addons()? {
        if !seen.catalogue(name)?.supports(&addon.version, from) {
            let message = format!("{} does not support {from}", addon.version);
            findings.push(Finding::block(name, message, "move it to a version for both minors"));
        }
    }
    Ok(findings)
}

fn too_new(subject: &Subject, node: &Node) -> Finding {
    let fix = match node.kind {
        NodeKind::Fargate => "scale its workload to zero until the control plane is back".into(),
        _ => format!("return it to {}, or remove it", subject.playbook.from),
    };
    let message = format!(
        "this {} node is on {}, and would be newer than the control plane",
        node.kind, subject.playbook.to
    );
    Finding::block(&node.name, message, fix)
}

pub const INSIGHTS: Check = Check::advising("rollback-insights", insights)
    .finds("A rollback insight that does not pass")
    .all_well("EKS's rollback insights pass");

/// Only advice: the rollback itself mends the usual causes, and EKS looks again when it is asked.
fn insights(subject: &Subject) -> Seen<Vec<Finding>> {
    let fix = "the rollback returns Karpenter's nodes and the add-ons first; mend any other cause yourself";
    let insights = subject.seen.rollback_insights()?.iter();
    Ok(insights.map(|insight| Finding::warn(&insight.name, &insight.reason, fix)).collect())
}
