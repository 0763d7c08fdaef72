//! The one binary: a subcommand for each role, two that run them all, and the user's commands.

mod backup;
mod cli;
mod commands;
mod data;
mod demo;
mod extension;
mod install;
mod roles;
mod up;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;

use crate::cli::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    muster_pki::tls::configure_clients();
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        // Whatever was reading the output, such as head, has had enough.
        Err(error) if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("muster: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, json_logs }: Cli) -> anyhow::Result<()> {
    match command {
        Command::User(command) => commands::run(command).await,
        Command::Backup(args) => backup::backup(args).await,
        Command::Restore(args) => backup::restore(args).await,
        Command::Certificates(args) => install::certificates(args).await,
        Command::Unregister(args) => install::unregister(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "muster", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Config(settings) => {
            let print = async |_| Ok(io::stdout().write_all(settings.load()?.to_yaml().as_bytes())?);
            serve("muster", Level::INFO, json_logs, print).await
        }
        Command::Demo => serve("muster", Level::ERROR, json_logs, demo::run).await,
        Command::Up(args) => serve("muster", Level::INFO, json_logs, |stop| up::run(args, stop)).await,
        Command::Apiserver(args) => {
            serve("muster-apiserver", Level::INFO, json_logs, |stop| roles::apiserver(args, stop)).await
        }
        Command::Dispatcher(args) => {
            serve("muster-dispatcher", Level::INFO, json_logs, |stop| roles::dispatcher(args, stop)).await
        }
        Command::Shard(args) => serve("muster-shard", Level::INFO, json_logs, |stop| roles::shard(args, stop)).await,
        Command::Gateway(args) => {
            serve("muster-gateway", Level::INFO, json_logs, |stop| roles::gateway(args, stop)).await
        }
    }
}

async fn serve(
    service: &str,
    level: Level,
    json_logs: bool,
    work: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let _telemetry = muster_telemetry::init(service, level, json_logs)?;
    work(stop_on_signal()?).await
}

/// The first SIGINT or SIGTERM asks for a clean exit. The second does not wait for one.
fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let asked = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if asked.is_cancelled() {
                std::process::exit(130);
            }
            asked.cancel();
        }
    });
    Ok(stop)
}
