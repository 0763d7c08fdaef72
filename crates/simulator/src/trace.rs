//! Traces in the CSV form of Alibaba's `cluster-trace-gpu-v2023`: one file of nodes, and one of pods.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use muster_api::names::GPU;
use muster_api::pod::REQUIRED;
use serde_json::json;

use crate::{Arrival, Lifetime, Scenario};

/// The column that both files have.
const CPU: &str = "cpu_milli";
const MODEL: &str = "alibabacloud.com/gpu-card-model";
/// Enough for seconds since 1970, and for any machine.
const LARGEST: u64 = 1 << 32;

/// The line that names the columns, which a title may come before.
fn header(text: &str) -> Option<(usize, &str)> {
    text.lines().take(50).enumerate().find(|(_, line)| line.to_lowercase().contains(CPU))
}

/// Whether this is one of the two files.
pub fn is_trace(text: &str) -> bool {
    header(text).is_some_and(|(_, line)| !line.contains([':', '{', '#']))
}

struct Row<'a> {
    columns: &'a [String],
    cells: StringRecord,
}

impl Row<'_> {
    fn text(&self, column: &str) -> Result<&str> {
        let index = self
            .columns
            .iter()
            .position(|name| name == column)
            .with_context(|| format!("there is no column {column}"))?;
        Ok(self.cells.get(index).unwrap_or_default())
    }

    fn name(&self, column: &str) -> Result<&str> {
        let name = self.text(column)?;
        ensure!(!name.to_lowercase().split(' ').any(|word| word == "total"), "it is a row of totals; delete it");
        ensure!(!name.is_empty(), "{column} is empty");
        Ok(name)
    }

    /// A spreadsheet may add decimal zeros. With three of them, there is no telling whether they are thousands.
    fn optional(&self, column: &str) -> Result<Option<u64>> {
        let text = self.text(column)?;
        let is_padding = |(_, zeros): &(&str, &str)| zeros.len() != 3 && zeros.bytes().all(|digit| digit == b'0');
        match text.split_once(['.', ',']).filter(is_padding).map_or(text, |(whole, _)| whole).parse() {
            Ok(number @ ..LARGEST) => Ok(Some(number)),
            _ if text.is_empty() => Ok(None),
            _ => bail!("{column} is {text:?}, and must be a whole number below {LARGEST}, with no separators or units"),
        }
    }

    fn number(&self, column: &str) -> Result<u64> {
        self.optional(column)?.with_context(|| format!("{column} is empty"))
    }

    fn resources(&self, gpus: &str) -> Result<serde_json::Value> {
        let (cpu, memory, gpus) = (self.number(CPU)?, self.number("memory_mib")?, self.number(gpus)?);
        Ok(json!({ "cpu": format!("{cpu}m"), "memory": format!("{memory}Mi"), GPU: gpus.to_string() }))
    }

    fn node(&self) -> Result<Arrival> {
        let (name, mut allocatable) = (self.name("sn")?, self.resources("gpu")?);
        allocatable["pods"] = "110".into();
        let metadata = json!({ "name": name, "labels": { MODEL: self.text("model")? } });
        let object = json!({ "kind": "Node", "metadata": metadata, "status": { "allocatable": allocatable } });
        Ok(Arrival { at: Duration::ZERO, object, lifetime: Lifetime::Endless })
    }

    /// A share of a GPU counts as a whole one, as it does in Kubernetes.
    fn pod(&self) -> Result<Arrival> {
        let mut spec = json!({ "containers": [{ "resources": { "requests": self.resources("num_gpu")? } }] });
        if let models @ [_, ..] = &Vec::from_iter(self.text("gpu_spec")?.split_terminator('|').map(str::trim))[..] {
            let terms = json!([{ "matchExpressions": [{ "key": MODEL, "operator": "In", "values": models }] }]);
            spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] = terms;
        }
        let (created, scheduled) = (self.number("creation_time")?, self.optional("scheduled_time")?);
        let lifetime = match self.optional("deletion_time")? {
            None => Lifetime::Endless,
            Some(end) => {
                let length =
                    end.checked_sub(scheduled.unwrap_or(created)).context("deletion_time is before its start")?;
                if scheduled.is_some() {
                    Lifetime::Runs(Duration::from_secs(length))
                } else {
                    Lifetime::Until(Duration::from_secs(end))
                }
            }
        };
        let object =
            json!({ "kind": "Pod", "metadata": { "namespace": "default", "name": self.name("name")? }, "spec": spec });
        Ok(Arrival { at: Duration::from_secs(created), object, lifetime })
    }
}

impl Scenario {
    /// Adds either file.
    pub fn add_trace(&mut self, text: &str) -> Result<()> {
        // The CSV reader counts lines well only if they end so.
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let (skipped, line) = header(text).with_context(|| format!("there is no column {CPU}"))?;
        let delimiter =
            line.bytes().find(|byte| b",;\t|".contains(byte)).context("commas must separate the columns")?;
        let table = &text[text.split_inclusive('\n').take(skipped).map(str::len).sum()..];
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .trim(csv::Trim::All)
            .flexible(true)
            .from_reader(table.as_bytes());
        let columns: Vec<_> = reader.headers()?.iter().map(str::to_lowercase).collect();
        let twice =
            columns.iter().enumerate().find(|(index, name)| !name.is_empty() && columns[..*index].contains(name));
        ensure!(twice.is_none(), "there are two columns {}", twice.map_or("", |(_, name)| name));
        let read = if columns.iter().any(|name| name == "sn") { Row::node } else { Row::pod };
        for cells in reader.into_records() {
            let row = Row { columns: &columns, cells: cells? };
            let place = || format!("line {}", row.cells.position().map_or(0, csv::Position::line) + skipped as u64);
            if row.cells.iter().any(|cell| !cell.is_empty()) {
                ensure!(
                    row.cells.iter().skip(columns.len()).all(str::is_empty),
                    "{}: it has more cells than there are columns",
                    place()
                );
                self.arrivals.push(read(&row).with_context(place)?);
            }
        }
        Ok(())
    }
}
