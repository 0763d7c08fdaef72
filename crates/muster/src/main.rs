//! The one binary: a subcommand for each role, two that run them all, and the user's commands.

mod cli;
mod commands;
mod data;
mod demo;
mod extension;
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
    let (service, level) = match command {
        Command::User(command) => return commands::run(command).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "muster", &mut script);
            return Ok(io::stdout().write_all(&script)?);
        }
        Command::Gateway(_) => ("muster-gateway", Level::INFO),
        Command::Demo => ("muster", Level::ERROR),
        Command::Up(_) | Command::Config(_) => ("muster", Level::INFO),
        Command::Apiserver(_) => ("muster-apiserver", Level::INFO),
        Command::Dispatcher(_) => ("muster-dispatcher", Level::INFO),
        Command::Shard(_) => ("muster-shard", Level::INFO),
    };
    let _telemetry = muster_telemetry::init(service, level, json_logs)?;
    let stop = stop_on_signal()?;
    match command {
        Command::User(_) | Command::Completions { .. } => Ok(()),
        Command::Config(settings) => Ok(io::stdout().write_all(settings.load()?.to_yaml().as_bytes())?),
        Command::Gateway(args) => roles::gateway(args, stop).await,
        Command::Demo => demo::run(stop).await,
        Command::Up(args) => up::run(args, stop).await,
        Command::Apiserver(args) => roles::apiserver(args, stop).await,
        Command::Dispatcher(args) => roles::dispatcher(args, stop).await,
        Command::Shard(args) => roles::shard(args, stop).await,
    }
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
