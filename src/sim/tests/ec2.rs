//! EC2 as a real Karpenter controller uses it.

use super::rig::{NEW, Rig, request};
use crate::objects::{keys, text};
use crate::scenario::Scenario;
use crate::{Fault, Kind};

const KARPENTER: &str = "aws-sdk-go-v2/1.41.0 api/ec2#1.290.0 karpenter.sh-1.14.0";
const CREATE_TEMPLATE: &str = "Action=CreateLaunchTemplate&LaunchTemplateName=nodes";
const LIST: &str = "Action=DescribeInstances&Filter.1.Name=tag-key&Filter.1.Value.1=karpenter.sh/nodepool\
                    &Filter.2.Name=instance-state-name&Filter.2.Value.1=running&Filter.2.Value.2=shutting-down";

fn texts(xml: &str, element: &str) -> Vec<String> {
    let opening = format!("<{element}>");
    xml.split(&opening).skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
}

impl Rig {
    fn without_karpenter() -> Self {
        Self::new(&Scenario { real_karpenter: true, ..Scenario::default() })
    }

    fn ec2(&self, agent: &str, form: &str) -> String {
        let mut request = request("POST", "/", "application/x-www-form-urlencoded", form.to_owned());
        request.headers_mut().insert("user-agent", agent.parse().unwrap());
        String::from_utf8(self.aws(request).unwrap().into_body().into()).unwrap()
    }

    fn create_fleet(&self, count: usize) -> String {
        let image = self.with(|engine, _| engine.world.images.by_alias("al2023@latest", NEW)[0].id.clone());
        let (config, tags) = ("LaunchTemplateConfigs.1", "TagSpecification.1");
        let form = format!(
            "Action=CreateFleet&TargetCapacitySpecification.TotalTargetCapacity={count}\
             &{config}.LaunchTemplateSpecification.LaunchTemplateName=nodes\
             &{config}.Overrides.1.ImageId={image}&{config}.Overrides.1.AvailabilityZone=eu-west-1b\
             &{tags}.ResourceType=instance&{tags}.Tag.1.Key=karpenter.sh/nodepool&{tags}.Tag.1.Value=general"
        );
        self.ec2(KARPENTER, &form)
    }

    /// The provider ids of the nodes that are waiting for Karpenter to register them.
    fn unregistered(&self) -> Vec<String> {
        self.with(|engine, _| {
            let nodes = engine.cluster.objects.nodes.values();
            let waiting = nodes.filter(|node| node.has_taint(keys::UNREGISTERED) && node.minor == Some(NEW));
            waiting.map(|node| text(&node.spec()["providerID"]).into()).collect()
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_fleet_boots_as_nodes_which_go_with_their_instances() {
    let rig = Rig::without_karpenter();
    rig.ec2(KARPENTER, CREATE_TEMPLATE);
    assert_eq!(texts(&rig.create_fleet(2), "imageId").len(), 2);
    let ids = texts(&rig.ec2(KARPENTER, LIST), "instanceId");
    assert_eq!(rig.unregistered(), [""; 0]);
    rig.wait(31).await;
    assert_eq!(rig.unregistered(), [0, 1].map(|index| format!("aws:///eu-west-1b/{}", ids[index])));
    assert!(rig.with(|engine, _| engine.cluster.objects.all(Kind::Claim).is_empty()));

    rig.ec2(KARPENTER, &format!("Action=TerminateInstances&InstanceId.1={}", ids[0]));
    assert_eq!(texts(&rig.ec2(KARPENTER, LIST), "name"), ["shutting-down", "running"]);
    rig.wait(6).await;
    assert_eq!(texts(&rig.ec2(KARPENTER, LIST), "instanceId"), ids[1..]);
    assert_eq!(rig.unregistered().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_a_missing_template_or_a_huge_fleet_launches_nothing() {
    let rig = Rig::without_karpenter();
    assert_eq!(
        texts(&rig.ec2(KARPENTER, &format!("{CREATE_TEMPLATE}&DryRun=true")), "Code"),
        ["DryRunOperation"]
    );
    assert_eq!(texts(&rig.create_fleet(1), "Code"), ["InvalidLaunchTemplateName.NotFoundException"]);
    rig.ec2(KARPENTER, CREATE_TEMPLATE);
    assert_eq!(texts(&rig.create_fleet(1001), "Code"), ["InvalidParameterValue"]);
    assert_eq!(texts(&rig.ec2(KARPENTER, LIST), "instanceId"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn only_clients_are_logged_judged_and_rebuffed() {
    let rig = Rig::without_karpenter();
    let records = || rig.with(|engine, _| (engine.world.requests.len(), engine.world.watcher.breaches.len()));
    rig.inject(Fault::Denied { call: "DescribeInstances".into() });
    rig.ec2(KARPENTER, CREATE_TEMPLATE);
    rig.create_fleet(1);
    let id = &texts(&rig.ec2(KARPENTER, LIST), "instanceId")[0];
    let terminate = format!("Action=TerminateInstances&InstanceId.1={id}");
    rig.ec2(KARPENTER, &terminate);
    assert_eq!(records(), (0, 0));

    assert_eq!(texts(&rig.ec2("aws-sdk-rust", LIST), "Code"), ["UnauthorizedOperation"]);
    rig.ec2("aws-sdk-rust", &terminate);
    assert_eq!(records(), (2, 1));
}
