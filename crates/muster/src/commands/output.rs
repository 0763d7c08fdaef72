//! Tables, JSON and YAML.

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Json,
    Yaml,
    Wide,
}

/// Prints a message for a program, or else what `in_words` makes of it.
pub(super) fn print<M: prost::Message>(
    format: Option<Format>,
    message: &M,
    in_words: impl FnOnce(&M) -> String,
) -> Result<()> {
    let text = match format {
        Some(Format::Json) => format!("{:#}\n", muster_proto::json::of(message)),
        Some(Format::Yaml) => format!("---\n{}", serde_saphyr::to_string(&muster_proto::json::of(message))?),
        Some(Format::Wide) | None => in_words(message).lines().map(|line| harmless(line) + "\n").collect(),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// Whatever is in a message, the terminal takes it as text.
pub(super) fn harmless(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Lines up the first so many cells of each row.
pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, columns: usize) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| harmless(&cell))).collect();
    let widths: Vec<_> =
        (0..columns).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(&widths).filter(|(_, width)| **width > 0).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// The time since a second after 1970, as kubectl gives an age.
pub(super) fn age(since: i64) -> String {
    muster_api::words::age(jiff::Timestamp::now().as_second() - since)
}
