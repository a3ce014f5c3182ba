//! Takes one reading of one gate, through whichever adapter it needs.

use std::sync::Arc;

use ekslift_adapters::probes;
use ekslift_adapters::probes::command::Command;
use ekslift_adapters::probes::{Web, prometheus, smoke_test};
use ekslift_model::aws::{AlarmQuery, AlarmState, LoadBalancedObject, TargetGroup, TargetState};
use ekslift_model::k8s::LoadBalancerSourceKind;
use ekslift_model::text::{moment, span};
use ekslift_model::upgrade::{Blocker, Cause, Figure, Reading};
use ekslift_model::{Observation, ReadResult};
use ekslift_playbook::{Auth, BalancerOf, Endpoint, GateSettings, Probe, PrometheusSource};
use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::Mutex;
use wildmatch::WildMatch;

use super::Observer;

/// The reader of one gate. It has its own observer, so that a slow reading delays nothing else.
pub struct Gauge {
    settings: GateSettings,
    observer: Observer,
    web: Option<Web>,
}

/// The options for one reading of a gate.
#[derive(Clone, Copy, Default)]
pub struct ReadingOptions {
    /// Only locate a gate's command, without running it: `check` and `plan` must not write, and a command might.
    pub is_trial: bool,
    /// When the baseline was taken, for a query that was not part of it.
    pub look_back_to: Option<Timestamp>,
}

impl Gauge {
    pub fn new(settings: &GateSettings, observer: Observer) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { settings: settings.clone(), observer, web: None }))
    }

    pub fn read(gauge: Arc<Mutex<Self>>, occasion: ReadingOptions) -> BoxFuture<'static, Reading> {
        Box::pin(async move {
            let mut gauge = gauge.lock().await;
            let (clock, timeout) = (gauge.observer.clock().clone(), gauge.settings.timeout);
            // HTTP and command probes apply the timeout themselves, starting after their setup.
            let keeps_time = matches!(gauge.settings.probe, Probe::Http(_) | Probe::Command { .. });
            let reading = match keeps_time {
                true => Ok(gauge.measure(occasion).await),
                false => clock.within(timeout, gauge.measure(occasion)).await,
            };
            match reading {
                Ok(reading) => reading.unwrap_or_else(|gap| *gap),
                Err(_) => Reading::unknown(format!("no answer in {}", span(timeout))).perhaps_offline(),
            }
        })
    }

    async fn measure(&mut self, occasion: ReadingOptions) -> Measured<Reading> {
        let Self { settings: GateSettings { probe, timeout, .. }, observer, web } = self;
        let (clock, seen) = (observer.clock().clone(), &mut Observation::default());
        Ok(match probe {
            Probe::BuiltIn(_) => {
                Reading::of(probes::in_milliseconds(observer.kubernetes().await?.latency().await?))
            }
            Probe::Http(test) => {
                smoke_test::read(test, connect(web, &test.endpoint, observer)?, *timeout, &clock).await
            }
            Probe::Prometheus { source, query } => {
                let mut reading = ask(source, query, None, observer, web).await?;
                if let Some(then) = occasion.look_back_to {
                    reading.earlier = ask(source, query, Some(then), observer, web).await?.range();
                    let gap =
                        || format!("it has no baseline, and Prometheus has no value for {}", moment(then));
                    reading.gap = reading.gap.or_else(|| reading.earlier.is_none().then(gap));
                }
                reading
            }
            Probe::Alarms(query) => observer.complete(seen, |seen| alarms(query, seen)).await?,
            Probe::Targets { of, groups } => {
                let mut reading =
                    observer.complete(seen, |seen| targets(of, groups.as_deref(), seen)).await?;
                if occasion.look_back_to.is_some() {
                    reading.gap.get_or_insert(
                        "it was not part of the baseline, so it can have no ratio to that".into(),
                    );
                }
                reading
            }
            Probe::Command { program, arguments, folder } => {
                let command = Command { program, arguments: &arguments.0, folder };
                command.locate().map_err(unknown)?;
                if occasion.is_trial {
                    return Ok(Reading::default());
                }
                let environment = observer.child_environment().await?;
                command.read(&environment.variables, *timeout, &clock).await
            }
        })
    }
}

/// A value, or a reading that says why the gate could not be measured.
type Measured<T> = Result<T, Box<Reading>>;

fn unknown(gap: String) -> Box<Reading> {
    Box::new(Reading::unknown(gap))
}

fn connect<'w>(web: &'w mut Option<Web>, endpoint: &Endpoint, observer: &Observer) -> Measured<&'w Web> {
    let made = web.take().map_or_else(|| Web::to(endpoint, observer.wire()), Ok).map_err(unknown)?;
    Ok(web.insert(made))
}

async fn ask(
    source: &PrometheusSource,
    query: &str,
    at: Option<Timestamp>,
    observer: &mut Observer,
    web: &mut Option<Web>,
) -> Measured<Reading> {
    let parameters = prometheus::parameters(query, at);
    match source {
        PrometheusSource::Service(service) => {
            let path = format!("{}?{parameters}", prometheus::PATH);
            let (status, body) = observer.kubernetes().await?.proxy(service, &path).await?;
            Ok(prometheus::understand(&body)
                .unwrap_or_else(|| prometheus::stranger(&service.id, status, &body)))
        }
        PrometheusSource::Url { endpoint, auth } => {
            let mut request = prometheus::request(endpoint, auth.as_ref(), &parameters).map_err(unknown)?;
            if let Some(Auth::Sigv4 { region }) = auth {
                let region = region.as_deref().or(prometheus::region_of(endpoint));
                observer.aws.signer().sign_for_prometheus(region, &mut request).await?;
            }
            let url = &endpoint.url;
            let reply = connect(web, endpoint, observer)?.send(request).await;
            let (status, body) = reply.map_err(|cause| unknown(format!("{url} gave no answer: {cause}")))?;
            Ok(prometheus::understand(&body).unwrap_or_else(|| prometheus::stranger(url, status, &body)))
        }
    }
}

/// Counts the CloudWatch alarms that are in ALARM.
fn alarms(query: &AlarmQuery, seen: &Observation) -> ReadResult<Reading> {
    let alarms = seen.alarms(query)?;
    let in_state = |state| alarms.iter().filter(move |alarm| alarm.state == state);
    let missing = match query {
        AlarmQuery::Prefix(prefix) => {
            alarms.is_empty().then(|| format!("no alarm's name begins with {prefix}"))
        }
        AlarmQuery::Names(names) => {
            let missing = names.iter().find(|name| alarms.iter().all(|alarm| alarm.name != **name));
            missing.map(|name| format!("the cluster's region has no alarm named {name}"))
        }
    };
    let starved = in_state(AlarmState::InsufficientData).next();
    let ringing =
        in_state(AlarmState::Alarm).map(|alarm| Blocker::new(Cause::Gate, &alarm.name, &alarm.reason));
    Ok(Reading {
        gap: missing.or(starved.map(|alarm| format!("{} is in {}", alarm.name, alarm.state))),
        ..Reading::counting(ringing.collect())
    })
}

/// The healthy targets of each group. Unhealthy ones say nothing: under `externalTrafficPolicy: Local` most are.
fn targets(of: &BalancerOf, pattern: Option<&str>, seen: &Observation) -> ReadResult<Reading> {
    let balancer = match of {
        BalancerOf::Name(name) => {
            let found = seen.balancers()?.iter().find(|balancer| balancer.name == *name);
            found.ok_or(format!("the cluster's region has no balancer named {name}"))
        }
        BalancerOf::Entrance(kind, id) => {
            let entrance = match kind {
                LoadBalancerSourceKind::Service => {
                    seen.services()?.get(id).and_then(|it| it.entrance.as_ref())
                }
                LoadBalancerSourceKind::Ingress => seen.ingresses()?.get(id),
            };
            let exposed = LoadBalancedObject::among(seen, entrance.into_iter().collect())?;
            let found = exposed.first().and_then(|exposed| exposed.balancer);
            found.ok_or(format!("no application or network balancer belongs to {kind} {id}"))
        }
    };
    let balancer = match balancer {
        Ok(balancer) => balancer,
        Err(gap) => return Ok(Reading::unknown(gap)),
    };
    let pattern = WildMatch::new(pattern.unwrap_or("*"));
    let groups = seen.target_groups(&[balancer.arn.clone()].into())?.values().flatten();
    let groups: Vec<_> = groups.filter(|group| pattern.matches(&group.name)).collect();
    let is_unchecked = |group: &&&TargetGroup| group.in_state(TargetState::Unavailable).next().is_some();
    let figure = |group: &&TargetGroup| Figure {
        value: group.healthy() as f64,
        of: Some(format!("the healthy targets of {}", group.name)),
    };
    let unchecked =
        groups.iter().find(is_unchecked).map(|group| format!("{} does not check its targets", group.name));
    Ok(Reading {
        figures: groups.iter().filter(|group| !is_unchecked(group)).map(figure).collect(),
        gap: unchecked
            .or(groups.is_empty().then(|| format!("{} has no target group `{pattern}`", balancer.name))),
        ..Reading::default()
    })
}
