"""Serves a seeded AWS account from moto on loopback, for src/adapters/aws/moto.rs.

It prints one line of JSON once it is up. When stdin ends, it prints how often each action was called, and exits.
"""

import base64
import collections
import io
import json
import logging
import re
import sys
import threading

import boto3
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2 import ec2_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

moto = DomainDispatcherApplication(create_backend_app)
calls = collections.Counter()


def short_pages(environ, start_response):
    """Lowers the page size that ekslift asks for, so that moto pages a list that is quick to seed."""
    if "Boto3" not in environ.get("HTTP_USER_AGENT", ""):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        body = re.sub(rb"\b(PageSize|MaxResults|MaxRecords)=\d+", rb"\1=10", body)
        environ.update({"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))})
        environ["QUERY_STRING"] = re.sub(r"maxitems=\d+", "maxitems=10", environ["QUERY_STRING"])
        action = re.match(rb"Action=(\w+)", body)
        target = environ.get("HTTP_X_AMZ_TARGET") or environ["PATH_INFO"]
        calls[action[1].decode() if action else re.split(r"[./]", target)[-1]] += 1
    return moto(environ, start_response)


logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = make_server("127.0.0.1", 0, short_pages, threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
endpoint = f"http://127.0.0.1:{server.port}"
ec2, ssm, elb, dns, watch = (
    boto3.client(name, endpoint_url=endpoint) for name in ["ec2", "ssm", "elbv2", "route53", "cloudwatch"]
)

vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
subnets = [
    ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{number}.0/24", AvailabilityZone=zone)["Subnet"]["SubnetId"]
    for number, zone in enumerate(["eu-west-1a", "eu-west-1b"])
]


def launch(**more):
    reply = ec2.run_instances(
        ImageId="ami-12345678", InstanceType="m5.xlarge", SubnetId=subnets[0], MinCount=1, MaxCount=1, **more
    )
    return reply["Instances"][0]["InstanceId"]


instances = [launch() for _ in range(12)]
spot = launch(InstanceMarketOptions={"MarketType": "spot"})
ec2.stop_instances(InstanceIds=[launch()])
image = ec2.register_image(Name="golden-1.35", Architecture="x86_64")["ImageId"]
# moto drops that parameter.
ec2_backends[DEFAULT_ACCOUNT_ID]["eu-west-1"].amis[image].architecture = "x86_64"
data = {"ImageId": image, "UserData": base64.b64encode(b"kubelet --old-flag=1").decode()}
template = ec2.create_launch_template(LaunchTemplateName="nodes", LaunchTemplateData={"InstanceType": "m5.large"})
template = template["LaunchTemplate"]["LaunchTemplateId"]
ec2.create_launch_template_version(LaunchTemplateId=template, LaunchTemplateData=data)

for number in range(23):
    ssm.put_parameter(Name=f"/images/{number}", Value=f"ami-{number}", Type="String")

for number in range(25):
    tags = {"elbv2.k8s.aws/cluster": "demo" if number % 2 == 0 else "other", "ingress.k8s.aws/stack": f"shop/{number}"}
    tags = [{"Key": key, "Value": value} for key, value in tags.items()]
    balancer = elb.create_load_balancer(Name=f"shop-{number}", Subnets=subnets, Tags=tags)["LoadBalancers"][0]
group = elb.create_target_group(Name="web", Protocol="HTTP", Port=80, VpcId=vpc)["TargetGroups"][0]["TargetGroupArn"]
forward = [{"Type": "forward", "TargetGroupArn": group}]
elb.create_listener(LoadBalancerArn=balancer["LoadBalancerArn"], Protocol="HTTP", Port=80, DefaultActions=forward)
elb.register_targets(TargetGroupArn=group, Targets=[{"Id": instance} for instance in instances[:2]])

for number in range(12):
    zone = dns.create_hosted_zone(Name=f"zone-{number}.example", CallerReference=str(number))["HostedZone"]["Id"]
alias = {"HostedZoneId": "Z0", "DNSName": f"dualstack.{balancer['DNSName']}.", "EvaluateTargetHealth": False}
records = [{"Name": f"{name}.zone-11.example", "Type": "A", "AliasTarget": alias} for name in ["*", *range(23)]]
dns.change_resource_record_sets(
    HostedZoneId=zone, ChangeBatch={"Changes": [{"Action": "CREATE", "ResourceRecordSet": it} for it in records]}
)

metric = dict(Namespace="Shop", MetricName="Errors", Statistic="Sum", Period=60, EvaluationPeriods=1, Threshold=1)
for name in [f"shop {number:03}" for number in range(105)] + ["other"]:
    watch.put_metric_alarm(AlarmName=name, ComparisonOperator="GreaterThanThreshold", **metric)
watch.set_alarm_state(AlarmName="shop 104", StateValue="ALARM", StateReason="errors > 1")

print(json.dumps(dict(endpoint=endpoint, subnets=subnets, spot=spot, image=image, template=template)), flush=True)
sys.stdin.read()
print(json.dumps(calls), flush=True)
