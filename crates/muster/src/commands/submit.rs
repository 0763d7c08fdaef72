//! `muster submit`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use muster_proto::v1::{Phase, SubmitRequest, SubmitResponse, Verdict, WatchRequest, Workload};
use tonic::Code;

use super::connection::{Client, Connection, Options, complaint};
use super::file::{self, Count, Entry};
use super::list::total;
use super::output::{Format, harmless, print};

#[derive(Args)]
pub(crate) struct Submit {
    /// A workload file, or - for standard input. It can be repeated
    #[arg(short, long = "filename", value_name = "FILE", required_unless_present = "image", conflicts_with = "Job")]
    files: Vec<PathBuf>,
    /// Wait until it has succeeded, or only until it runs. It fails if the workload does
    #[arg(long, value_name = "UNTIL", num_args = 0..=1, require_equals = true, default_missing_value = "done")]
    wait: Option<Until>,
    /// Stop waiting after this long, such as 10m. The workload stays
    #[arg(long, value_name = "TIME", requires = "wait")]
    timeout: Option<jiff::SignedDuration>,
    /// Create nothing, and show where it would go. It fails if it would wait
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten, next_help_heading = "One job, without a file")]
    job: Job,
}

#[derive(Args)]
struct Job {
    /// Its name [default: a new one]
    name: Option<String>,
    /// The container image
    #[arg(long)]
    image: Option<String>,
    /// How many pods, all placed together
    #[arg(long, value_name = "N")]
    count: Option<u32>,
    /// GPUs for each
    #[arg(long, value_name = "N")]
    gpu: Option<String>,
    /// CPUs for each
    #[arg(long, value_name = "N")]
    cpu: Option<String>,
    /// Memory for each, such as 64Gi
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// A node label whose value they must share
    #[arg(long, value_name = "LABEL")]
    topology: Option<String>,
    /// Makes it safe to run this command again
    #[arg(long)]
    key: Option<String>,
    /// What they run
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Until {
    Running,
    Done,
}

fn read_file(path: &Path) -> Result<Vec<SubmitRequest>> {
    file::read(&file::text(path, 16)?)
}

fn requests(files: &[PathBuf], job: Job) -> Result<Vec<SubmitRequest>> {
    if files.is_empty() {
        let Job { name, image, count, gpu, cpu, memory, topology, key, command } = job;
        let resources = [("gpu", gpu), ("cpu", cpu), ("memory", memory)]
            .into_iter()
            .filter_map(|(name, amount)| Some((name.into(), amount?)));
        let entry = Entry {
            name,
            image,
            count: count.map(Count),
            resources: resources.collect(),
            topology,
            key,
            command,
            ..Entry::default()
        };
        return Ok(vec![entry.into_request()?]);
    }
    let read = files.iter().map(|path| read_file(path).with_context(|| path.display().to_string()));
    Ok(read.collect::<Result<Vec<_>>>()?.concat())
}

pub(super) async fn run(args: Submit, options: Options, format: Option<Format>) -> Result<()> {
    let (requests, chosen) = (requests(&args.files, args.job)?, options.namespace.clone());
    if let Some((other, chosen)) =
        chosen.and_then(|chosen| Some((requests.iter().find(|it| !["", &chosen].contains(&&*it.namespace))?, chosen)))
    {
        bail!("the file says namespace {}, and the command {chosen}", other.namespace);
    }
    let (Connection { mut client, namespace }, mut submitted) = (options.connect().await?, Vec::new());
    for mut request in requests {
        if request.namespace.is_empty() {
            request.namespace.clone_from(&namespace);
        }
        let response =
            client.submit(SubmitRequest { dry_run: args.dry_run, ..request }).await.map_err(complaint)?.into_inner();
        // A program that waits wants one document for each workload: the last.
        if args.wait.is_none() || format.is_none_or(|it| it == Format::Wide) {
            print(format, &response, |it| in_words(it, format.is_some()))?;
        }
        submitted.push(response);
    }
    let would_wait = |it: &SubmitResponse| it.forecast.as_ref().is_some_and(|it| it.verdict() != Verdict::Fits);
    ensure!(!submitted.iter().any(would_wait), "it would not start now");
    let wait_for_all = async {
        for (workload, until) in submitted.into_iter().filter_map(|it| it.workload.zip(args.wait)) {
            let last = wait(&mut client, workload, until).await?;
            print(format, &last, |it| {
                format!("workload/{} {}\n", it.name, format!("{:?}", it.phase()).to_lowercase())
            })?;
            ensure!(
                matches!(last.phase(), Phase::Running | Phase::Succeeded),
                "{} did not succeed: {}",
                last.name,
                harmless(&last.message)
            );
        }
        Ok(())
    };
    let patience = args.timeout.map_or(Duration::MAX, |time| time.unsigned_abs());
    tokio::time::timeout(patience, wait_for_all).await.ok().context("timed out; the workload stays")?
}

fn in_words(SubmitResponse { workload, existed, forecast }: &SubmitResponse, is_wide: bool) -> String {
    let name = workload.as_ref().map_or("", |it| &it.name);
    match forecast {
        Some(forecast) => format!("workload/{name} (dry run): {}", super::explain::render(forecast, is_wide)),
        None => format!("workload/{name} {}\n", if *existed { "unchanged" } else { "submitted" }),
    }
}

/// Returns the workload once it has got that far, or can get no further. It waits out a gateway's restart.
async fn wait(client: &mut Client, mut workload: Workload, until: Until) -> Result<Workload> {
    let bar =
        ProgressBar::no_length().with_style(ProgressStyle::with_template("{prefix} {bar:24} {pos}/{len} {wide_msg}")?);
    let mut request = WatchRequest {
        namespace: workload.namespace.clone(),
        name: workload.name.clone(),
        resume_token: String::new(),
    };
    loop {
        let follow = async {
            let (mut events, mut exists) =
                (client.watch(request.clone()).await?.into_inner(), !request.resume_token.is_empty());
            while let Some(event) = events.message().await? {
                request.resume_token =
                    Some(event.resume_token).filter(|it| !it.is_empty()).unwrap_or(request.resume_token.clone());
                match event.workload {
                    Some(now) if now.uid == workload.uid => {
                        show(&bar, &workload, &now);
                        (workload, exists) = (now, true);
                    }
                    None if exists => continue,
                    _ => workload.set_phase(Phase::Cancelled),
                }
                if workload.phase() != Phase::Pending && (workload.phase() != Phase::Running || until == Until::Running)
                {
                    return Ok(true);
                }
            }
            Ok::<_, tonic::Status>(false)
        };
        match follow.await {
            Ok(true) => break,
            Err(status) if status.code() == Code::OutOfRange => request.resume_token.clear(),
            Err(status)
                if !matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled) =>
            {
                return Err(complaint(status));
            }
            _ => bar.set_message("reconnecting"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    bar.finish_and_clear();
    Ok(workload)
}

/// Without a terminal there is no bar, but a line for each new reason to wait.
fn show(bar: &ProgressBar, before: &Workload, now: &Workload) {
    let bound = now.pods.iter().filter(|pod| !pod.node.is_empty()).count() as u64;
    let (position, what) = match now.phase() {
        Phase::Pending => (bound, format!("bound; {}", harmless(&now.message))),
        _ => (total(now, |role| role.succeeded), format!("done; {} running", total(now, |role| role.ready))),
    };
    if bar.is_hidden() && now.phase() == Phase::Pending && now.message != before.message {
        eprintln!("{} waits: {}", now.name, harmless(&now.message));
    }
    bar.set_length(total(now, |role| role.count));
    bar.set_prefix(now.name.clone());
    bar.set_message(what);
    bar.set_position(position);
}
