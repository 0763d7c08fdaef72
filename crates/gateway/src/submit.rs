//! Creating a submission's objects, all or none, and deleting them.
//!
//! Kubernetes has no transactions. So everything is first created as a dry run, which finds nearly every refusal. The
//! root group goes last, and until it exists no pod is placed. A failure before that deletes what was made, and a
//! gateway that dies leaves a workload that the same key completes.
//!
//! The Workload owns nothing. A kube-apiserver that is starting says for a moment that it does not exist, and the
//! garbage collector would believe that.

use futures::future::join_all;
use muster_api::names::TRACE;
use muster_client::{Client, Error, Object, Request};
use serde_json::json;
use tonic::Status;

use crate::errors::{Result, from_cluster, invalid_field, not_yet};
use crate::manifests::{Manifest, SUBMISSION, Submission};
use crate::parts::{Collection, Inventory, Part, Parts};

/// An object, and whether an earlier try had made it.
type Made = (Part, bool);

impl Submission {
    fn owns(&self, part: &Part) -> bool {
        part.metadata.annotations.get(SUBMISSION).is_some_and(|id| **id == self.id)
    }
}

async fn create(client: &Client, submission: &Submission, manifest: &Manifest, query: &str) -> Result<Made> {
    let (Manifest { collection, object, source }, namespace) = (manifest, &submission.namespace);
    let path = format!("{}?fieldValidation=Strict{query}", collection.path(namespace));
    match client.call(Request::post(path, object)).await {
        Ok(part) => Ok((part, false)),
        Err(error) if error.code() == Some(409) => {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let found = client.find::<Part>(&collection.item(namespace, name)).await.map_err(from_cluster)?;
            match found.filter(|part| part.metadata.deletion_timestamp.is_none()) {
                Some(part) if submission.owns(&part) => Ok((part, true)),
                Some(_) => Err(from_cluster(error)),
                None => Err(not_yet(&format!("an earlier {} {name:?} is still being deleted", collection.kind()))),
            }
        }
        Err(Error::Refused { code: 400 | 422, message, .. }) => Err(invalid_field(source, &message)),
        Err(Error::Refused { code: 403, message, .. }) if message.contains("no PriorityClass") => {
            Err(invalid_field("spec.priority_class", &message))
        }
        Err(error) => Err(from_cluster(error)),
    }
}

/// Waits for all, even if one fails, so that none is still under way when they are undone.
async fn create_all(
    client: &Client,
    submission: &Submission,
    manifests: &[&Manifest],
    query: &str,
) -> Vec<Result<Made>> {
    let mut calls = Vec::new();
    for manifest in manifests {
        calls.push(create(client, submission, manifest, query));
    }
    join_all(calls).await
}

/// Returns the objects, and whether the submission had been carried out before.
pub(crate) async fn submit(client: Client, mut submission: Submission, dry_run: bool) -> Result<(Parts, bool)> {
    let all: Vec<_> = [&submission.workload].into_iter().chain(&submission.parts).collect();
    let rehearsed = create_all(&client, &submission, &all, "&dryRun=All").await;
    // Then it does not matter if a quota has no room for a second. A Job that has been cleaned away must not run again.
    // The root alone is not enough: its create may have landed after the rest was undone.
    if matches!(rehearsed[..], [Ok((_, true)), .., Ok((_, true))]) {
        return Ok((read(&client, &submission).await.map_err(from_cluster)?, true));
    }
    let rehearsed: Vec<Made> = rehearsed.into_iter().collect::<Result<_>>()?;
    let collections: Vec<_> = all.iter().map(|manifest| manifest.collection).collect();
    let made = match if dry_run { None } else { Some(carry_out(&client, &mut submission).await) } {
        None => rehearsed,
        Some(Ok(made)) => made,
        Some(Err(failure)) => return Ok((undo(&client, &submission, &rehearsed, failure).await?, false)),
    };
    let mut inventory = Inventory::default();
    collections.into_iter().zip(made).for_each(|(collection, (part, _))| inventory.put(collection, part));
    Ok((inventory.0.into_values().next().unwrap_or_default(), false))
}

async fn carry_out(client: &Client, submission: &mut Submission) -> Result<Vec<Made>> {
    let mut outcomes = vec![create(client, submission, &submission.workload, "").await];
    if let Some(trace) = muster_telemetry::current_traceparent() {
        for group in submission.parts.iter_mut().filter(|it| it.collection != Collection::Jobs) {
            group.object["metadata"]["annotations"][TRACE] = json!(trace);
        }
    }
    let parts = Vec::from_iter(&submission.parts);
    for step in <[_; 2]>::from(parts.split_at(parts.len() - 1)) {
        if outcomes.iter().all(Result::is_ok) {
            outcomes.extend(create_all(client, submission, step, "").await);
        }
    }
    outcomes.into_iter().collect()
}

async fn read(client: &Client, submission: &Submission) -> std::result::Result<Parts, Error> {
    Parts::read(client, &Collection::ALL[..4], &submission.namespace, &submission.name).await
}

/// Deletes what this call made, and fails. But if the workload is whole after all, because a create that timed out
/// did happen or a repeat of the call got through, it returns that.
async fn undo(client: &Client, submission: &Submission, rehearsed: &[Made], failure: Status) -> Result<Parts> {
    let was_there =
        |part: &Part| rehearsed.iter().any(|(found, existed)| *existed && found.metadata.uid == part.metadata.uid);
    let undo = async {
        let parts = read(client, submission).await?;
        if parts.root().is_some_and(|root| submission.owns(root)) {
            return Ok(Some(parts));
        }
        delete(client, &parts, |part| submission.owns(part) && !was_there(part)).await.map(|()| None)
    };
    match undo.await {
        Ok(whole) => whole.ok_or(failure),
        Err(error) => {
            let advice = format!("parts of {} may be left, so cancel it or submit it again", submission.name);
            Err(Status::new(failure.code(), format!("{}; {advice}: {error}", failure.message())))
        }
    }
}

/// The Jobs go first, so that no pod is left without its group, and the Workload last, so that it can be tried again.
pub(crate) async fn delete(
    client: &Client,
    parts: &Parts,
    is_meant: impl Fn(&Part) -> bool,
) -> std::result::Result<(), Error> {
    for collection in [Collection::Jobs, Collection::Groups, Collection::Composites, Collection::Workloads] {
        let mut calls = Vec::new();
        for Object { metadata, .. } in parts.of(collection).filter(|part| is_meant(part)) {
            calls.push(
                client.send(Request::delete(collection.item(&metadata.namespace, &metadata.name), Some(&metadata.uid))),
            );
        }
        let failures = join_all(calls).await.into_iter().filter_map(std::result::Result::err);
        failures
            .filter(|error| error.is_unserved() || !matches!(error.code(), Some(404 | 409)))
            .map(Err)
            .next()
            .unwrap_or(Ok(()))?;
    }
    Ok(())
}
