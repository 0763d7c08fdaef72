//! An outcome in words, and as a page with plots.

use askama::Template;
use itertools::Itertools;

use crate::meter::{Sample, mean};
use crate::{Job, Outcome};

const POINTS: u32 = 300;
const MOST_JOBS: usize = 200;

fn time(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Each figure's name, and its value in each outcome.
pub fn figures(outcomes: &[(String, Outcome)]) -> Vec<(&'static str, Vec<String>)> {
    type Figure = fn(&Outcome) -> String;
    let figures: [(&str, Figure); 15] = [
        ("Nodes", |it| it.nodes.to_string()),
        ("GPUs", |it| it.gpus.to_string()),
        ("Time simulated", |it| time(it.seconds)),
        ("Pods offered", |it| it.offered.to_string()),
        ("Pods placed", |it| it.placed.to_string()),
        ("Pods that still wait", |it| it.waiting.to_string()),
        ("Pods preempted", |it| it.preempted.to_string()),
        ("Mean wait", |it| time(it.wait_seconds[0])),
        ("Median wait", |it| time(it.wait_seconds[1])),
        ("95th percentile wait", |it| time(it.wait_seconds[2])),
        ("Longest wait", |it| time(it.wait_seconds[3])),
        ("Mean GPU use", |it| percent(it.gpu_use[0])),
        ("Peak GPU use", |it| percent(it.gpu_use[1])),
        ("Free GPUs on partly used nodes", |it| percent(it.fragmentation)),
        ("Fewest wholly free GPU nodes", |it| it.fewest_free_nodes.to_string()),
    ];
    figures.map(|(name, figure)| (name, outcomes.iter().map(|(_, outcome)| figure(outcome)).collect())).into()
}

impl Job {
    /// How it fared.
    pub fn verdict(&self) -> String {
        match &self.reason {
            Some(reason) => format!("waits: {reason}"),
            None if self.placed < self.offered => "was deleted while it waited".into(),
            None if self.wait_seconds < 1.0 => "fits at once".into(),
            None => format!("fits after {}", time(self.wait_seconds)),
        }
    }
}

struct Plot {
    title: &'static str,
    /// The labels of each axis, from zero.
    across: [String; 3],
    up: [String; 3],
    /// The points of each outcome, in a box of 600 by 160.
    lines: Vec<String>,
}

fn plot(
    title: &'static str,
    outcomes: &[(String, Outcome)],
    read: fn(&Sample) -> f64,
    label: fn(f64) -> String,
) -> Plot {
    let span = outcomes.iter().map(|(_, outcome)| outcome.seconds).fold(0.0, f64::max);
    let moment = |index: u32| span * f64::from(index) / f64::from(POINTS);
    let series = |outcome: &Outcome| {
        (0..POINTS).map(|index| mean(&outcome.samples, moment(index)..moment(index + 1), read)).collect_vec()
    };
    let series = outcomes.iter().map(|(_, outcome)| series(outcome)).collect_vec();
    let highest = series.iter().flatten().copied().fold(0.0, f64::max);
    let step = 10_f64.powf(highest.max(1e-3).log10().floor()) / 5.0;
    let top = if highest > 0.0 { (highest / step).ceil() * step } else { 1.0 };
    let point = |(index, value): (usize, &f64)| format!("{},{:.1}", 2 * index + 1, 160.0 * (1.0 - value / top));
    Plot {
        title,
        across: [0.0, span / 2.0, span].map(time),
        up: [0.0, top / 2.0, top].map(label),
        lines: series.iter().map(|values| values.iter().enumerate().map(point).join(" ")).collect(),
    }
}

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    outcomes: &'a [(String, Outcome)],
    figures: Vec<(&'static str, Vec<String>)>,
    plots: [Plot; 4],
}

/// One page, which needs no other file and runs no script. Each outcome has the name of its configuration.
pub fn html(outcomes: &[(String, Outcome)]) -> askama::Result<String> {
    let number = |value: f64| format!("{value:.0$}", usize::from(value.fract() > 0.01 && value < 100.0));
    let plots = [
        plot("GPUs in use", outcomes, |it| it.gpu_use, percent),
        plot("Pods waiting", outcomes, |it| it.waiting, number),
        plot("Free GPUs on partly used nodes", outcomes, |it| it.fragmentation, percent),
        plot("Wholly free GPU nodes", outcomes, |it| it.free_nodes as f64, number),
    ];
    Page { outcomes, figures: figures(outcomes), plots }.render()
}
