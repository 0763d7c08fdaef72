//! Which write goes next. kube-apiserver is the limit, so reports get only what bindings leave.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Bound;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use muster_config::ClientConnection;
use muster_engine::Text;

use super::Job;
use super::timers::Timers;

/// Enough to keep kube-apiserver busy across a slow link, and well under its default limit of 200.
const MOST_URGENT: usize = 64;
const MOST_REPORTS: usize = 8;
/// Under load, what can wait goes out in bursts. Writes that come together share the store's sync, which is most of
/// what they cost.
const BETWEEN_BURSTS: Duration = Duration::from_millis(500);
const REPORTS_IN_A_BURST: usize = 32;
const MOST_ASIDES: usize = 1024;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// The place in line of all the writes of one commit, so that one gang is finished before the next is begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    /// Lines are served in rotation, so that one sub-cluster's backlog holds up no other.
    line: u64,
    priority: Reverse<i32>,
    serial: u64,
}

impl Turn {
    pub(super) fn new(sub_cluster: &Text, priority: i32, serial: u64) -> Self {
        Self { line: FixedState::default().hash_one(sub_cluster), priority: Reverse(priority), serial }
    }

    /// In a line of its own, which no commit is in.
    pub(super) fn first(priority: i32) -> Self {
        Self { line: 0, priority: Reverse(priority), serial: 0 }
    }
}

struct Entry {
    /// Unset for a report.
    turn: Option<Turn>,
    state: State,
    failures: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Delayed,
    Due,
    /// With the time at which it is wanted once more, if it is.
    Started(Option<Instant>),
}

#[derive(Default)]
pub(super) struct Writes {
    entries: HashMap<Job, Entry>,
    delayed: Timers<Job>,
    urgent: BTreeMap<u64, BTreeSet<(Turn, Job)>>,
    reports: std::collections::VecDeque<Job>,
    /// What goes out only when nothing else does.
    asides: std::collections::VecDeque<Job>,
    urgent_started: usize,
    reports_started: usize,
    next_burst: Option<Instant>,
    is_bursting: bool,
    /// For each write that the server has put off, until when. No other takes its place meanwhile, so a server that
    /// is overloaded gets fewer requests, and not the whole backlog one after another.
    resting: Vec<Instant>,
    last_line: u64,
    throttle: Option<Throttle>,
}

/// Lets a burst of writes through at once, and then one in each interval.
struct Throttle {
    interval: Duration,
    burst: Duration,
    /// When it will have forgotten all writes so far.
    clear_at: Instant,
}

impl Writes {
    pub(super) fn new(limits: &ClientConnection, now: Instant) -> Self {
        let interval = Duration::try_from_secs_f64(limits.qps.recip()).ok();
        let throttle = interval.map(|interval| Throttle {
            interval,
            burst: interval * limits.burst.saturating_sub(1),
            clear_at: now,
        });
        Self { throttle, ..Self::default() }
    }

    /// The first moment, from `now` on, at which the throttle lets a write through.
    fn open_at(&self, now: Instant) -> Instant {
        let wait = self.throttle.as_ref().map(|it| it.clear_at.saturating_duration_since(now).saturating_sub(it.burst));
        now + wait.unwrap_or_default()
    }

    /// Counts a write against the client's limits.
    pub(super) fn note_call(&mut self, now: Instant) {
        self.throttle.iter_mut().for_each(|it| it.clear_at = it.clear_at.max(now) + it.interval);
    }

    pub(super) fn urgent(&mut self, job: Job, turn: Turn, now: Instant) {
        self.add(job, Some(turn), now, now);
    }

    /// Adds a write that must keep up with bindings, but that nothing waits for.
    pub(super) fn soon(&mut self, job: Job, turn: Turn, now: Instant) {
        let at = self.next_burst.filter(|_| !self.urgent.is_empty()).unwrap_or(now);
        self.add(job, Some(turn), at, now);
    }

    pub(super) fn report(&mut self, job: Job, at: Instant, now: Instant) {
        self.add(job, None, at, now);
    }

    /// Adds a write that can be done without. Under load the oldest are dropped.
    pub(super) fn aside(&mut self, job: Job) {
        if self.asides.len() == MOST_ASIDES {
            self.asides.pop_front();
        }
        self.asides.push_back(job);
    }

    fn add(&mut self, job: Job, turn: Option<Turn>, at: Instant, now: Instant) {
        let entry = self.entries.entry(job.clone()).or_insert(Entry { turn, state: State::Delayed, failures: 0 });
        match &mut entry.state {
            State::Started(again) => *again = Some(at),
            // A job that is waiting out a failure keeps waiting.
            State::Delayed if entry.failures > 0 => {}
            State::Delayed if at > now => self.delayed.set(job, at),
            State::Delayed => self.make_due(job),
            State::Due => {}
        }
    }

    fn make_due(&mut self, job: Job) {
        self.delayed.cancel(&job);
        let Some(entry) = self.entries.get_mut(&job) else { return };
        entry.state = State::Due;
        match entry.turn {
            Some(turn) => drop(self.urgent.entry(turn.line).or_default().insert((turn, job))),
            None => self.reports.push_back(job),
        }
    }

    pub(super) fn start_next(&mut self, now: Instant) -> Option<Job> {
        self.resting.retain(|until| *until > now);
        if self.next_burst.is_none_or(|at| at <= now) {
            (self.next_burst, self.is_bursting) = (Some(now + BETWEEN_BURSTS), true);
        }
        while let Some(job) = self.delayed.pop_due(now) {
            self.make_due(job);
        }
        while self.is_idle()
            && let Some(job) = self.asides.pop_front()
        {
            self.add(job, None, now, now);
        }
        let job = if self.open_at(now) > now {
            return None;
        } else if self.can_start_urgent() {
            self.urgent_started += 1;
            self.pop_urgent()?
        } else if self.can_start_report() {
            self.reports_started += 1;
            self.reports.pop_front()?
        } else {
            self.is_bursting = false;
            return None;
        };
        self.entries.get_mut(&job)?.state = State::Started(None);
        Some(job)
    }

    fn pop_urgent(&mut self) -> Option<Job> {
        let later = self.urgent.range((Bound::Excluded(self.last_line), Bound::Unbounded));
        self.last_line = *later.chain(&self.urgent).next()?.0;
        let line = self.urgent.get_mut(&self.last_line)?;
        let (_, job) = line.pop_first()?;
        if line.is_empty() {
            self.urgent.remove(&self.last_line);
        }
        Some(job)
    }

    fn is_idle(&self) -> bool {
        self.urgent.is_empty() && self.reports.is_empty() && self.urgent_started + self.reports_started == 0
    }

    fn can_start_urgent(&self) -> bool {
        !self.urgent.is_empty() && self.urgent_started + self.resting.len() < MOST_URGENT
    }

    /// Some reports go out even under load, so that none waits for ever.
    fn can_start_report(&self) -> bool {
        let most = match (self.urgent.is_empty(), self.is_bursting) {
            (true, _) => MOST_REPORTS,
            (false, true) => REPORTS_IN_A_BURST,
            (false, false) => 0,
        };
        !self.reports.is_empty() && self.reports_started < most && self.resting.len() < MOST_REPORTS
    }

    pub(super) fn has_urgent(&self) -> bool {
        self.entries.values().any(|entry| entry.turn.is_some())
    }

    /// Ends a started job or, given the least that the server asked for, tries it again later.
    pub(super) fn finish(&mut self, job: &Job, retry_after: Option<Duration>, now: Instant) {
        let Some(Entry { turn, state: State::Started(again), failures }) = self.entries.remove(job) else { return };
        *(if turn.is_some() { &mut self.urgent_started } else { &mut self.reports_started }) -= 1;
        if let Some(least) = retry_after {
            let wait = FIRST_RETRY.saturating_mul(1 << failures.min(16)).min(LONGEST_RETRY).max(least);
            self.entries.insert(job.clone(), Entry { turn, state: State::Delayed, failures: failures + 1 });
            self.delayed.set(job.clone(), now + wait);
            self.resting.extend((!least.is_zero()).then(|| now + least));
        } else if let Some(at) = again {
            self.add(job.clone(), turn, at, now);
        }
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.can_start_urgent() || self.can_start_report() {
            Some(self.open_at(now))
        } else {
            self.delayed.next().into_iter().chain(self.resting.iter().copied()).min()
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_engine::PodId;

    use super::*;

    #[test]
    fn under_load_reports_and_deletions_go_out_together() {
        let (mut writes, start) = (Writes::default(), Instant::now());
        (0..1000).for_each(|pod| writes.urgent(Job::Bind(PodId(pod)), Turn::first(0), start));
        let started = |writes: &mut Writes, now| Vec::from_iter(std::iter::from_fn(|| writes.start_next(now)));
        let binds = started(&mut writes, start);
        (0..40).for_each(|pod| writes.report(Job::ReportPod(PodId(pod)), start, start));
        writes.soon(Job::Forget("done".into()), Turn::first(1), start);
        writes.finish(&binds[0], None, start);
        assert!(matches!(started(&mut writes, start)[..], [Job::Bind(_)]));

        writes.finish(&binds[1], None, start);
        let burst = started(&mut writes, start + BETWEEN_BURSTS);
        assert!(matches!(burst[0], Job::Forget(_)) && burst.len() == 1 + REPORTS_IN_A_BURST);
    }

    #[test]
    fn a_server_that_asks_for_a_second_gets_one_round_of_requests_in_each() {
        let (mut writes, start, second) = (Writes::default(), Instant::now(), Duration::from_secs(1));
        (0..1000).for_each(|pod| writes.urgent(Job::Bind(PodId(pod)), Turn::first(0), start));
        for now in [start, start + second] {
            let refuse_next = || writes.start_next(now).map(|job| writes.finish(&job, Some(second), now));
            assert_eq!(std::iter::from_fn(refuse_next).count(), MOST_URGENT);
            assert_eq!(writes.deadline(now), Some(now + second));
        }
    }
}
