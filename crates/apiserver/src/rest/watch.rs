//! Watches. The connection pulls each chunk, so a client that stops reading holds up nothing but itself.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use muster_store::{Entry, Event, Range, Watcher};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Call;
use super::filter::Filter;
use super::read::NOT_OLDER_THAN;
use crate::codec::JSON;
use crate::error::{ApiError, Result};
use crate::handler::{Response, respond_with};
use crate::query::validate_options;
use crate::render::{CHUNK_BYTES, Renderer};

const BOOKMARK_EVERY: Duration = Duration::from_secs(30);
/// The least time between two chunks that are not full. A lone event goes out at once, and a burst costs each
/// watcher a few system calls instead of one for every commit.
const PACE: Duration = Duration::from_millis(10);
/// A watch with no timeout of its own ends within this range, so that its caller is authorised again.
const DEFAULT_SECONDS: std::ops::Range<u32> = 1800..3600;

impl Call<'_> {
    pub(crate) fn watch(self) -> Result<Response> {
        let send_initial = self.query.flag("sendInitialEvents");
        validate_options("ListOptions", |checks| {
            let expected = if send_initial.is_some() { NOT_OLDER_THAN } else { "" };
            if self.query.text("resourceVersionMatch") != expected {
                let why = "a watch must have both sendInitialEvents and resourceVersionMatch=NotOlderThan, or neither";
                checks.at("resourceVersionMatch", |checks| checks.forbidden(why));
            }
        })?;
        let filter = Filter::of(&self)?;
        let store = &self.api.store;
        let requested = self.requested_revision()?;
        let (initial, after) = if send_initial.unwrap_or(requested.is_none()) {
            let page = store.list(Range { prefix: &filter.prefix, ..Range::default() })?;
            (page.entries, page.revision)
        } else {
            (Vec::new(), requested.unwrap_or_else(|| store.revision()))
        };
        let seconds = self.query.number::<u32>("timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let bookmarks = self.query.flag("allowWatchBookmarks") == Some(true);
        let stream = Stream {
            watcher: store.watch(&filter.prefix, after),
            filter,
            renderer: self.renderer,
            initial: initial.into_iter(),
            announce_initial_end: bookmarks && send_initial == Some(true),
            pending: Vec::new().into_iter(),
            next_bookmark: bookmarks.then(|| Instant::now() + BOOKMARK_EVERY),
            deadline: Instant::now()
                + Duration::from_secs(seconds.unwrap_or_else(|| fastrand::u32(DEFAULT_SECONDS)).into()),
            shutdown: self.api.shutdown.clone(),
            rest_until: None,
            ended: false,
            _permit: self.permit,
        };
        let frames =
            futures::stream::unfold(stream, async |mut stream| Some((Ok(Frame::data(stream.next().await?)), stream)));
        Ok(respond_with(StatusCode::OK, JSON, StreamBody::new(frames).boxed_unsync()))
    }
}

struct Stream {
    watcher: Watcher,
    filter: Filter,
    renderer: Renderer,
    initial: std::vec::IntoIter<Arc<Entry>>,
    announce_initial_end: bool,
    pending: std::vec::IntoIter<Arc<Event>>,
    next_bookmark: Option<Instant>,
    deadline: Instant,
    shutdown: CancellationToken,
    rest_until: Option<Instant>,
    ended: bool,
    _permit: tokio::sync::OwnedSemaphorePermit,
}

impl Stream {
    async fn next(&mut self) -> Option<Bytes> {
        if let Some(time) = self.rest_until.take() {
            sleep_until(time).await;
        }
        let mut chunk = Vec::new();
        while chunk.is_empty() && !self.ended {
            if let Err(error) = self.fill(&mut chunk).await {
                chunk.extend(format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", error.status()).bytes());
                self.ended = true;
            }
        }
        let caught_up = self.initial.len() + self.pending.len() == 0 && self.watcher.is_caught_up();
        self.rest_until = caught_up.then(|| Instant::now() + PACE);
        (!chunk.is_empty()).then(|| chunk.into())
    }

    async fn fill(&mut self, chunk: &mut Vec<u8>) -> Result<()> {
        self.drain(chunk)?;
        if !chunk.is_empty() {
            return Ok(());
        }
        // From here on everything up to the watcher's position has been sent, as a bookmark promises.
        tokio::select! {
            biased;
            _ = self.shutdown.run_until_cancelled(sleep_until(self.deadline)) => self.ended = true,
            () = sleep_until(self.next_bookmark.unwrap_or(self.deadline)) => {}
            events = self.watcher.next() => {
                self.pending = events.map_err(ApiError::from)?.into_iter();

                return Ok(());
            }
        }
        if let Some(next) = &mut self.next_bookmark {
            *next = Instant::now() + BOOKMARK_EVERY;
            self.renderer.bookmark(chunk, self.watcher.position(), false);
        }
        Ok(())
    }

    fn drain(&mut self, chunk: &mut Vec<u8>) -> Result<()> {
        chunk.reserve(((self.initial.len() + self.pending.len()) << 11).min(CHUNK_BYTES + 4096));
        let selects_all = self.filter.is_trivial();
        while chunk.len() < CHUNK_BYTES {
            if let Some(entry) = self.initial.next() {
                if self.filter.selects(&entry) {
                    self.renderer.event(chunk, "ADDED", &entry, entry.revision)?;
                }
            } else if std::mem::take(&mut self.announce_initial_end) {
                self.renderer.bookmark(chunk, self.watcher.position(), true);
            } else if let Some(&Event { revision, ref before, ref after, .. }) = self.pending.next().as_deref() {
                // To this watcher, an object that enters its selection is new and one that leaves it is gone.
                match [before, after].map(|entry| entry.as_ref().filter(|it| selects_all || self.filter.selects(it))) {
                    [None, Some(entry)] => self.renderer.event(chunk, "ADDED", entry, revision)?,
                    [Some(_), Some(entry)] => self.renderer.event(chunk, "MODIFIED", entry, revision)?,
                    [Some(entry), None] => self.renderer.event(chunk, "DELETED", entry, revision)?,
                    [None, None] => {}
                }
            } else {
                break;
            }
        }
        Ok(())
    }
}
