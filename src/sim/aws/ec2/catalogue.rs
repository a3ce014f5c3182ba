//! The instance types, subnets and security groups. Every EC2NodeClass gets all of them, whatever it selects.

use serde_json::{Value, json};

use super::is_subnet_asked;
use crate::aws::Call;
use crate::aws::cluster::SUBNETS;
use crate::scenario::Arch;

pub const SECURITY_GROUP: &str = "sg-00000000000000001";

/// Each type with its architecture and GPU. All are the size that the simulated kubelets report.
const INSTANCE_TYPES: [(&str, Arch, Option<&str>); 4] = [
    ("m5.xlarge", Arch::Amd64, None),
    ("m6g.xlarge", Arch::Arm64, None),
    ("g4dn.xlarge", Arch::Amd64, Some("T4")),
    ("g5g.xlarge", Arch::Arm64, Some("T4g")),
];

pub fn instance_types() -> Value {
    let types = INSTANCE_TYPES.map(|(name, arch, gpu)| {
        let gpu = gpu.map(|name| {
            json!({"gpus": [{"name": name, "manufacturer": "NVIDIA", "count": 1, "memoryInfo": {"sizeInMiB": 16384}}]})
        });
        json!({
            "instanceType": name,
            "hypervisor": "nitro",
            "supportedUsageClasses": ["on-demand"],
            "processorInfo": {"supportedArchitectures": [arch.in_ec2()]},
            "vCpuInfo": {"defaultVCpus": 4},
            "memoryInfo": {"sizeInMiB": 16384},
            "gpuInfo": gpu,
            "networkInfo": {
                "defaultNetworkCardIndex": 0,
                "ipv4AddressesPerInterface": 15,
                "maximumNetworkInterfaces": 4,
                "networkCards": [{"networkCardIndex": 0, "maximumNetworkInterfaces": 4}],
            },
        })
    });
    json!({"instanceTypeSet": types})
}

pub fn offerings(call: &Call) -> Value {
    let offers = call.world.scenario.cluster.zones().into_iter().flat_map(|zone| {
        INSTANCE_TYPES.map(
            |(name, ..)| json!({"instanceType": name, "locationType": "availability-zone", "location": zone}),
        )
    });
    json!({"instanceTypeOfferingSet": offers.collect::<Value>()})
}

pub fn subnets(call: &Call) -> Value {
    let (scenario, query) = (&call.world.scenario, &call.query);
    let subnets =
        SUBNETS.iter().zip(scenario.cluster.zones()).enumerate().filter_map(|(index, (id, zone))| {
            let spec = scenario.subnets.get(index).copied().unwrap_or_default();
            (!spec.gone && is_subnet_asked(query, id)).then(|| {
                json!({
                    "subnetId": id,
                    "vpcId": "vpc-00000000000000001",
                    "cidrBlock": format!("127.32.{}.0/19", index * 32),
                    "availabilityZone": zone,
                    "availabilityZoneId": format!("sim1-az{}", index + 1),
                    "availableIpAddressCount": spec.free,
                })
            })
        });
    json!({"subnetSet": subnets.collect::<Value>()})
}

pub fn security_groups() -> Value {
    json!({"securityGroupInfo": [{"groupId": SECURITY_GROUP, "groupName": "nodes"}]})
}
