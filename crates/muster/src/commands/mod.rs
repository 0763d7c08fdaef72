//! The user's commands, which but for `simulate` are clients of the gateway. They follow kubectl's habits.

mod connection;
mod explain;
mod file;
mod list;
mod output;
mod simulate;
mod submit;
mod top;

use anyhow::Result;
use clap::{Args, Subcommand};
use muster_proto::v1::{CancelRequest, ExplainRequest};

use self::connection::{Connection, Options, complaint};
use self::output::{Format, print};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Submit workloads from a file, or one job from options
    Submit(Box<Invocation<submit::Submit>>),
    /// List the workloads that were submitted
    #[command(visible_alias = "get")]
    List(Invocation<list::List>),
    /// Delete submitted workloads, and their pods
    Cancel(Invocation<Cancel>),
    /// Say why a workload, group, Job or pod waits, and what would make it fit
    Explain(Invocation<Explain>),
    /// Show capacity and use, by sub-cluster and rack
    Top(Invocation<top::Top>),
    /// Show what Muster would do with a dump of a cluster, a trace or a made-up fleet
    Simulate(simulate::Simulate),
}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Invocation<T: Args> {
    #[command(flatten)]
    args: T,
    /// Print more, or print for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten, next_help_heading = "Cluster")]
    options: Options,
}

#[derive(Args)]
pub(crate) struct Cancel {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Explain {
    /// Such as train, or pod/train-0
    #[arg(value_name = "[KIND/]NAME")]
    subject: String,
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::Submit(it) => submit::run(it.args, it.options, it.output).await,
        Command::List(it) => list::run(it.args, it.options.connect().await?, it.output).await,
        Command::Top(it) => top::run(it.args, it.options.connect().await?, it.output).await,
        Command::Simulate(args) => simulate::run(args),
        Command::Cancel(it) => cancel(it.args, it.options.connect().await?, it.output).await,
        Command::Explain(it) => explain(it.args, it.options.connect().await?, it.output).await,
    }
}

async fn cancel(args: Cancel, Connection { mut client, namespace }: Connection, format: Option<Format>) -> Result<()> {
    let mut failures = Vec::new();
    for name in args.names {
        match client.cancel(CancelRequest { namespace: namespace.clone(), name }).await {
            Ok(last) => print(format, last.get_ref(), |it| format!("workload/{} cancelled\n", it.name))?,
            Err(status) => failures.push(complaint(status).to_string()),
        }
    }
    anyhow::ensure!(failures.is_empty(), failures.join("; "));
    Ok(())
}

async fn explain(
    args: Explain,
    Connection { mut client, namespace }: Connection,
    format: Option<Format>,
) -> Result<()> {
    let (kind, name) = args.subject.split_once('/').unwrap_or(("", &args.subject));
    let request = ExplainRequest { namespace, name: name.into(), kind: kind.into() };
    let explanation = client.explain(request).await.map_err(complaint)?.into_inner();
    print(format, &explanation, |it| explain::render(it, format.is_some()))
}
