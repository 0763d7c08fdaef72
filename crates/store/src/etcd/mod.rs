//! A store on etcd, which several processes may share. Each keeps a mirror that a watch feeds, and reads from that.

mod layout;
mod link;

#[allow(clippy::all, reason = "generated")]
mod wire {
    tonic::include_proto!("etcdserverpb");
}

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tonic::{Code, Status};

use self::layout::{ENTRIES, HEAD, Loaded, META};
use self::link::{Link, TIMEOUT};
use crate::{Backup, Entry, Event, Limits, OpenError, Revision, Shared, Write, WriteError};

const AFTER_FAILURE: Duration = Duration::from_millis(200);
/// kube-apiserver keeps its connection to a replica for as long as that lives, however many others could serve.
const PATIENCE: Duration = Duration::from_secs(60);
/// As in kube-apiserver.
const COMPACT_EVERY: Duration = Duration::from_secs(300);

/// An etcd cluster, and a place in it.
#[derive(Clone)]
pub struct Etcd {
    /// The URLs of its members.
    pub endpoints: Vec<String>,
    /// What all keys start with.
    pub prefix: String,
    /// The authority to trust, and a client certificate if etcd wants one.
    pub tls: Option<muster_pki::Live>,
    /// Whether to compact etcd's history, which fills it otherwise. That holds for all of its keys.
    pub compacts: bool,
}

impl Etcd {
    pub(crate) fn place(&self) -> String {
        format!("etcd at {}, under {}", self.endpoints.join(","), self.prefix)
    }

    /// A link to the first member that answers.
    async fn reach(&self) -> Result<Arc<Link>, OpenError> {
        let unusable = |status| layout::unusable(&self.place(), &status);
        let link = Link::new(self).map_err(unusable)?;
        let mut others = 1..self.endpoints.len();
        while let Err(status) = link.get(HEAD).await {
            others.next().ok_or_else(|| unusable(status))?;
            link.rotate();
        }
        Ok(link)
    }

    pub(crate) async fn restore(&self, backup: &Backup) -> Result<(), OpenError> {
        layout::restore(&*self.reach().await?, backup).await.map_err(|status| layout::unusable(&self.place(), &status))
    }
}

pub(crate) struct Replica {
    mirror: Mirror,
    _tasks: JoinSet<()>,
}

#[derive(Clone)]
struct Mirror {
    link: Arc<Link>,
    shared: Arc<Shared>,
    offset: Revision,
}

impl Replica {
    pub(crate) async fn open(etcd: &Etcd, may_create: bool, limits: Limits) -> Result<(Self, Arc<Shared>), OpenError> {
        let link = etcd.reach().await?;
        let Loaded { contents, offset, read_at } = layout::load(&link, &etcd.place(), may_create).await?;
        let (shared, mut tasks) = (Shared::new(contents, limits), JoinSet::new());
        let mirror = Mirror { link: Arc::clone(&link), shared: Arc::clone(&shared), offset };
        tasks.spawn(mirror.clone().follow(read_at));
        if etcd.compacts {
            tasks.spawn(compact(link));
        }
        Ok((Self { mirror, _tasks: tasks }, shared))
    }

    pub(crate) async fn catch_up(&self) -> Result<(), WriteError> {
        let Mirror { link, shared, offset } = &self.mirror;
        let known = shared.revision();
        match link.get(HEAD).await.map_err(failure)?.map(|head| head.mod_revision as Revision + offset) {
            Some(head) if head >= known => self.reach(head).await,
            _ => Err(shared.fail("etcd no longer has writes that it acknowledged")),
        }
    }

    async fn reach(&self, revision: Revision) -> Result<(), WriteError> {
        let (shared, mut commits) = (&self.mirror.shared, self.mirror.shared.commits.subscribe());
        let reached = tokio::time::timeout(TIMEOUT, commits.wait_for(|()| shared.revision() >= revision)).await;
        reached.map(drop).map_err(|_| WriteError::Unanswered("the watch on etcd lags".into()))
    }

    pub(crate) async fn write(&self, write: Write) -> Result<Event, WriteError> {
        let (Mirror { link, shared, offset }, Write { key, expected, value, guard }) = (&self.mirror, write);
        let before = shared.state.read().get(&key).cloned();
        let in_etcd = |key: &str, revision: Option<Revision>| {
            ([ENTRIES, key].concat(), revision.map_or(0, |revision| revision.saturating_sub(*offset) as i64))
        };
        let ((name, revision), guard) = (in_etcd(&key, expected), guard.map(|it| in_etcd(&it.key, Some(it.revision))));
        let compares = [Some((&*name, revision)), guard.as_ref().map(|(key, revision)| (&**key, *revision))];
        let change = value.as_deref().map_or_else(|| link.delete(&name), |value| link.put(&name, value));
        let is_current = before.as_ref().map(|it| it.revision) == expected && (before.is_some() || value.is_some());
        let compares = Vec::from_iter(compares.into_iter().flatten());
        let commit = link.commit(&compares, vec![change, link.put(HEAD, "")]);
        let Some(revision) = (if is_current { commit.await.map_err(failure)? } else { None }) else {
            // A caller who tries again then reads what it lost to.
            return self.catch_up().await.and(Err(WriteError::Conflict));
        };
        let revision = revision as Revision + offset;
        self.reach(revision).await?;
        let after = value.map(|value| Arc::new(Entry::new(Arc::clone(&key), revision, &value)));
        Ok(Event { revision, key, before, after })
    }
}

impl Mirror {
    async fn follow(self, mut position: i64) {
        let mut failing_since = None;
        while self.shared.failure.get().is_none() {
            if let Err(status) = self.watch(&mut position, &mut failing_since).await {
                if failing_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    self.shared.fail(format!("etcd cannot be reached: {}", status.message()));
                }
                tracing::warn!(error = status.message(), "cannot follow etcd; retrying");
                tokio::time::sleep(AFTER_FAILURE).await;
                self.link.rotate();
            }
        }
    }

    async fn watch(&self, position: &mut i64, failing_since: &mut Option<Instant>) -> Result<(), Status> {
        let mut replies = self.link.watch(*position).await?;
        while let Some(reply) = replies.message().await? {
            *failing_since = None;
            if reply.canceled {
                return self.reload(position).await;
            }
            for event in reply.events {
                let is_put = event.r#type() == wire::event::Type::Put;
                let pair = event.kv.unwrap_or_default();
                let name = self.link.name_of(&pair);
                if name.starts_with(META) && !(name == HEAD && is_put) {
                    self.shared.fail("it has been replaced or deleted");
                    return Ok(());
                }
                if let Some(entry) = layout::entry(&self.link, &pair, self.offset) {
                    let (key, revision) = (Arc::clone(&entry.key), entry.revision);
                    let before = self.shared.state.read().get(&key).cloned();
                    self.shared.apply(vec![Event { revision, key, before, after: is_put.then(|| entry.into()) }]);
                }
                *position = pair.mod_revision;
            }
        }
        Err(Status::unavailable("the watch ended"))
    }

    /// etcd has compacted the mirror's place away.
    async fn reload(&self, position: &mut i64) -> Result<(), Status> {
        match layout::load(&self.link, "etcd", false).await {
            Err(OpenError::Unusable(_, why)) => return Err(Status::unavailable(why)),
            Ok(Loaded { contents, offset, read_at })
                if (offset, &contents.identity) == (self.offset, &self.shared.identity)
                    && contents.revision >= self.shared.revision() =>
            {
                self.shared.state.write().skip_to(contents.revision, contents.entries);
                self.shared.commits.send_replace(());
                *position = read_at;
            }
            _ => drop(self.shared.fail("it has been replaced or deleted")),
        }
        Ok(())
    }
}

async fn compact(link: Arc<Link>) {
    loop {
        let seen = link.list(META, 0).await;
        tokio::time::sleep(COMPACT_EVERY).await;
        // It fails if another has got further.
        if let Ok((_, revision)) = seen {
            let _ = link.compact(revision).await;
        }
    }
}

fn failure(status: Status) -> WriteError {
    match (status.code(), status.message()) {
        (Code::ResourceExhausted, message) if message.contains("space exceeded") => WriteError::Full,
        (_, message) if message.contains("too large") || message.contains("larger than max") => WriteError::TooLarge,
        (_, message) => WriteError::Unanswered(message.into()),
    }
}
