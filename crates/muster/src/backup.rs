//! `muster backup` and `muster restore`.

use std::fs::File;
use std::io::{self, Write};

use anyhow::{Context, Result, anyhow};
use muster_client::Request;
use muster_store::Backup;

use crate::cli;
use crate::data::DataDir;
use crate::roles::connect;

pub(crate) async fn backup(args: cli::Backup) -> Result<()> {
    let file = match &args.kubeconfig {
        Some(kubeconfig) => {
            let reply = connect(kubeconfig).await?.send(Request::get("/apis/muster.sh/v1alpha1/backups")).await;
            reply.context("cannot get a backup from Muster's API server")?.into()
        }
        None => args.storage.location()?.open_existing().await?.backup().to_bytes()?,
    };
    // An earlier backup is replaced only by one that can be read.
    let Backup { values, revision, .. } = Backup::read(&*file)?;
    if args.file == *"-" {
        // Here a reader that has had enough is a failure too.
        let written = io::stdout().write_all(&file).and_then(|()| io::stdout().flush());
        written.map_err(|error| anyhow!("cannot write the backup: {error}"))?
    } else {
        muster_pki::write_private(&args.file, file)?
    }
    eprintln!("backed up {} keys at revision {revision}", values.len());
    Ok(())
}

pub(crate) async fn restore(args: cli::Restore) -> Result<()> {
    let backup =
        if args.file == *"-" { Backup::read(io::stdin()) } else { File::open(&args.file).and_then(Backup::read) };
    let mut backup = backup.with_context(|| format!("cannot read {}", args.file.display()))?;
    // They were carried out long ago, and to resume one could roll back a gang that has since run.
    backup.values.retain(|key, _| !key.starts_with("placements.muster.sh/"));
    args.storage.data_dir.as_deref().map(DataDir::ensure).transpose()?;
    let location = args.storage.location()?;
    location.restore(&backup, args.replace).await?;
    eprintln!("restored {} keys to {location}", backup.values.len());
    Ok(())
}
