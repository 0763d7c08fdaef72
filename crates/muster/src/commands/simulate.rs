//! `muster simulate`. It needs no gateway, and no cluster.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use muster_api::names::SCHEDULER;
use muster_config::Config;
use muster_sandbox::Fleet;
use muster_simulator::{Outcome, Scenario, Synthetic};
use serde_json::json;

use super::file;
use super::output::{Format, harmless, table};

const MOST_MIB: u64 = 4096;
const JOBS_SHOWN: usize = 10;

#[derive(Args)]
pub(crate) struct Simulate {
    /// A dump of a cluster, manifests, a workload file or a trace, or - for standard input. It can be repeated
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The configuration to schedule with [default: Muster's defaults]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Another one, to run beside it
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Write a page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print every job, or print for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Add this many racks of 8-GPU nodes [default: 16 if there is no file]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000), help_heading = "Made up")]
    racks: Option<u32>,
    /// The number of nodes in each
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=100), help_heading = "Made up")]
    nodes_per_rack: u32,
    /// Add this many jobs for those racks [default: 2000 if there is no file]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1_000_000), help_heading = "Made up")]
    jobs: Option<u32>,
    /// The percentage of the GPUs that they ask for over time
    #[arg(long, value_name = "N", default_value_t = 90, value_parser = value_parser!(u32).range(1..=1000), help_heading = "Made up")]
    load: u32,
    /// The same seed gives the same jobs
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Made up")]
    seed: u64,
}

pub(super) fn run(args: Simulate) -> Result<()> {
    let load = |path: Option<&Path>| {
        let config = path.map(Config::load).transpose()?.unwrap_or_default();
        config.warnings().iter().for_each(|warning| eprintln!("muster: {warning}"));
        anyhow::Ok((path.map_or("defaults".into(), |path| path.display().to_string()), Arc::new(config)))
    };
    let paths = [args.config.as_deref()].into_iter().chain(args.compare.as_deref().map(Some));
    let (configs, scenario) = (paths.map(load).collect::<Result<Vec<_>>>()?, scenario(&args)?);
    let style = ProgressStyle::with_template("{bar:40} {percent}%, {eta} left")?;
    let progress = ProgressBar::new(scenario.steps() * configs.len() as u64).with_style(style);
    let run = |(name, config)| Ok((name, scenario.run(&config, || progress.inc(1))?));
    let outcomes = configs.into_iter().map(run).collect::<Result<Vec<_>>>();
    progress.finish_and_clear();
    let outcomes = outcomes?;
    let runs = || {
        outcomes.iter().map(|(name, outcome)| json!({ "configuration": name, "outcome": outcome })).collect::<Vec<_>>()
    };
    let text = match args.output {
        Some(Format::Json) => format!("{:#}\n", json!(runs())),
        Some(Format::Yaml) => serde_saphyr::to_string(&runs())?,
        Some(Format::Wide) => in_words(&outcomes, usize::MAX),
        None => in_words(&outcomes, JOBS_SHOWN),
    };
    if let Some(path) = &args.report {
        std::fs::write(path, muster_simulator::html(&outcomes)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn scenario(args: &Simulate) -> Result<Scenario> {
    let mut scenario = Scenario::default();
    for path in &args.files {
        add_file(&mut scenario, path).with_context(|| path.display().to_string())?;
    }
    let by_default = |number| args.files.is_empty().then_some(number);
    let fleet = args.racks.or(by_default(16)).map(|racks| Fleet { racks, nodes_per_rack: args.nodes_per_rack });
    fleet.into_iter().for_each(|fleet| scenario.add_fleet(fleet));
    if let Some(jobs) = args.jobs.or(by_default(2000)) {
        let load = f64::from(args.load) / 100.0;
        scenario.add_jobs(fleet.context("--jobs needs --racks")?, Synthetic { jobs, load, seed: args.seed });
    }
    scenario.caveats().iter().for_each(|caveat| eprintln!("muster: {}", harmless(caveat)));
    Ok(scenario)
}

fn add_file(scenario: &mut Scenario, path: &Path) -> Result<()> {
    let text = file::text(path, MOST_MIB)?;
    if muster_simulator::is_trace(&text) || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv")) {
        return scenario.add_trace(&text);
    }
    let mut objects = muster_simulator::documents(&text)?;
    ensure!(!objects.is_empty(), "it has no objects");
    if objects.iter().all(|object| object["kind"].is_null() && object["metadata"].is_null()) {
        let manifests = file::read(&text)?.into_iter().map(|request| muster_gateway::manifests(&request, SCHEDULER));
        objects = manifests.collect::<Result<Vec<_>, _>>().map_err(|status| anyhow!("{}", status.message()))?.concat();
    }
    objects.into_iter().try_for_each(|object| scenario.add_object(object))
}

fn in_words(outcomes: &[(String, Outcome)], most_jobs: usize) -> String {
    let names = ("", outcomes.iter().map(|(name, _)| name.clone()).collect());
    let rows = [names].into_iter().filter(|_| outcomes.len() > 1).chain(muster_simulator::figures(outcomes));
    let cells = |(name, values): (&str, Vec<String>)| {
        [name.into(), values[0].clone(), values.get(1).cloned().unwrap_or_default()]
    };
    let mut text = table(rows.map(cells), 3);
    for (name, Outcome { jobs, .. }) in outcomes.iter().filter(|(_, outcome)| !outcome.jobs.is_empty()) {
        let heading =
            ["JOB".into(), "PLACED".into(), if outcomes.len() > 1 { format!("UNDER {name}") } else { String::new() }];
        let rows = jobs
            .iter()
            .take(most_jobs)
            .map(|job| [job.name.clone(), format!("{}/{}", job.placed, job.offered), job.verdict()]);
        text += &format!("\n{}", table([heading].into_iter().chain(rows), 3));
        if jobs.len() > most_jobs {
            text += &format!("and {} more, which -o wide lists\n", jobs.len() - most_jobs);
        }
    }
    text
}
