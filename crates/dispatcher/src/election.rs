//! One dispatcher at a time, by a Lease.
//!
//! Clocks are never compared: a Lease has run out once it has been seen unchanged for its duration. It also carries
//! the holder's epoch, so that each is higher than the last whatever the clocks say.

use std::time::Duration;

use jiff::Timestamp;
use muster_api::meta::Lenient;
use muster_client::{Change, Client, Error, Object, Request, Watcher, segment};
use muster_config::LeaderElection;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

const EPOCH: &str = "muster.sh/epoch";

/// One dispatcher's part in an election.
pub(crate) struct Election {
    client: Client,
    rules: LeaderElection,
    identity: String,
}

/// The version of another's Lease, and when it runs out.
type Sighting = Option<(Value, Instant)>;

impl Election {
    /// No two processes may have one identity at a time.
    pub(crate) fn new(client: &Client, rules: &LeaderElection, identity: String) -> Option<Self> {
        rules.leader_elect.then(|| Self { client: client.clone(), rules: rules.clone(), identity })
    }

    /// Returns when the winning request was sent, and the new term's epoch, which is at least `least_epoch`.
    pub(crate) async fn win(&self, least_epoch: i64) -> (Instant, i64) {
        let (changed, name) = (Notify::new(), segment(&self.rules.resource_name));
        let path = format!("{}?fieldSelector=metadata.name%3D{name}", self.collection());
        let watch = async {
            let mut watcher = Watcher::<Object>::new(&self.client, &path);
            loop {
                if watcher.next().await.iter().any(|change| !matches!(change, Change::Listed)) {
                    changed.notify_one();
                }
            }
        };
        tokio::select! {
            won = self.stand_by(least_epoch, &changed) => won,
            never = watch => never,
        }
    }

    async fn stand_by(&self, least_epoch: i64, changed: &Notify) -> (Instant, i64) {
        let (mut sighting, mut last_said) = (None, String::new());
        loop {
            let asked = Instant::now();
            let why = match timeout(self.rules.renew_deadline.0, self.claim(&mut sighting, Some(least_epoch))).await {
                Ok(Ok(Some(epoch))) => return (asked, epoch),
                Ok(Ok(None)) => "another dispatcher leads".into(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "the cluster does not answer".into(),
            };
            if std::mem::replace(&mut last_said, why.clone()) != why {
                tracing::info!(lease = self.rules.resource_name, why, "standing by");
            }
            let retry = Instant::now() + self.rules.retry_period.0;
            let expiry = sighting.as_ref().map(|(_, expiry)| *expiry).filter(|expiry| *expiry > asked);
            let _ = timeout_at(expiry.map_or(retry, |expiry| expiry.min(retry)), changed.notified()).await;
        }
    }

    /// Returns once the Lease may be another's.
    pub(crate) async fn keep(&self, mut renewed: Instant) {
        loop {
            let renew = async {
                sleep(self.rules.retry_period.0).await;
                // One request that hangs must leave time for another.
                (Instant::now(), timeout(self.rules.renew_deadline.0 / 2, self.claim(&mut None, None)).await)
            };
            match timeout_at(renewed + self.rules.renew_deadline.0, renew).await {
                Ok((asked, Ok(Ok(Some(_))))) => renewed = asked,
                Ok((_, Ok(Ok(None)))) | Err(_) => return,
                Ok((_, failure)) => tracing::warn!(?failure, "cannot renew the Lease; retrying"),
            }
        }
    }

    /// Lets the next dispatcher start at once. Call it only when this one has stopped.
    pub(crate) async fn resign(&self) {
        let release = async {
            if let Some(mut lease) = self.read().await?.filter(|lease| lease["spec"]["holderIdentity"] == self.identity)
            {
                lease["spec"].remove("holderIdentity");
                self.client.send(Request::put(self.path(), &lease)).await?;
            }
            Ok::<_, Error>(())
        };
        if !matches!(timeout(Duration::from_secs(2), release).await, Ok(Ok(()))) {
            tracing::warn!("cannot give up the Lease; it will run out");
        }
    }

    /// Renews the Lease or, given the least epoch, takes it for a new term. Returns the epoch, unless it is another's.
    async fn claim(&self, sighting: &mut Sighting, new_term: Option<i64>) -> Result<Option<i64>, Error> {
        let LeaderElection { resource_name, resource_namespace, lease_duration, .. } = &self.rules;
        let (found, now) = (self.read().await?, format!("{:.6}", Timestamp::now()));
        let mut lease = found.clone().unwrap_or_else(|| json!({ "metadata": { "name": resource_name } }));
        let (version, spec) = (lease["metadata"]["resourceVersion"].clone(), &mut lease["spec"]);
        if spec["holderIdentity"] != self.identity {
            sighting.take_if(|(seen, _)| *seen != version);
            let duration = spec["leaseDurationSeconds"].as_u64().map_or(lease_duration.0, Duration::from_secs);
            let (_, expiry) = sighting.get_or_insert((version, Instant::now() + duration));
            // One that is free may have been another's meanwhile, so a term cannot go on with it.
            if new_term.is_none() || (!spec["holderIdentity"].text().is_empty() && Instant::now() < *expiry) {
                return Ok(None);
            }
            spec["leaseTransitions"] = spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1).into();
            (spec["holderIdentity"], spec["acquireTime"]) = (json!(self.identity), json!(now));
        }
        (spec["renewTime"], spec["leaseDurationSeconds"]) =
            (json!(now), json!(lease_duration.0.as_secs_f64().ceil() as u64));
        let noted = &mut lease["metadata"]["annotations"][EPOCH];
        let last: i64 = noted.text().parse().unwrap_or(0);
        let epoch = new_term.map_or(last, |least| least.max(last.saturating_add(1)));
        *noted = epoch.to_string().into();
        let write = || {
            if found.is_some() { Request::put(self.path(), &lease) } else { Request::post(self.collection(), &lease) }
        };
        match self.client.send(write()).await {
            Err(error) if error.code() == Some(404) && found.is_none() => {
                let namespace = json!({ "metadata": { "name": resource_namespace } });
                self.client.send(Request::post("/api/v1/namespaces", &namespace)).await?;
                self.client.send(write()).await
            }
            outcome => outcome,
        }?;
        Ok(Some(epoch))
    }

    async fn read(&self) -> Result<Option<Value>, Error> {
        self.client.find(&self.path()).await
    }

    fn collection(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", segment(&self.rules.resource_namespace))
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), segment(&self.rules.resource_name))
    }
}
