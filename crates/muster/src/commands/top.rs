//! `muster top`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Args;
use muster_proto::v1::{Amounts, Node, Overview, SurveyRequest};

use super::connection::{Connection, complaint};
use super::output::{Format, print, table};

#[derive(Args)]
pub(crate) struct Top {
    /// The node label that tells racks apart [default: topology.kubernetes.io/rack]
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,
}

pub(super) async fn run(args: Top, Connection { mut client, .. }: Connection, format: Option<Format>) -> Result<()> {
    let request = SurveyRequest { topology_key: args.by.unwrap_or_default() };
    let overview = client.survey(request).await.map_err(complaint)?.into_inner();
    ensure!(!overview.nodes.is_empty(), "there are no nodes that you may list");
    print(format, &overview, |it| render(it, format.is_some()))
}

fn row(place: [&str; 2], nodes: &[&Node]) -> [String; 8] {
    let sum = |of: fn(&Node) -> Option<Amounts>, amount: fn(Amounts) -> f64| {
        nodes.iter().filter_map(|it| of(it)).map(amount).sum::<f64>()
    };
    let share = |amount: fn(Amounts) -> f64| {
        format!("{:.0}/{:.0}", sum(|it| it.used, amount).abs(), sum(|it| it.capacity, amount))
    };
    let is_whole = |it: &&&Node| {
        !it.cordoned && it.capacity.is_some_and(|it| it.gpus > 0.0) && it.used.is_none_or(|it| it.gpus == 0.0)
    };
    let [sub_cluster, rack] = place.map(|name| if name.is_empty() { "<none>" } else { name }.into());
    let [all, whole, cordoned] =
        [nodes.len(), nodes.iter().filter(is_whole).count(), nodes.iter().filter(|it| it.cordoned).count()]
            .map(|it| it.to_string());
    [
        sub_cluster,
        rack,
        all,
        whole,
        share(|it| it.gpus),
        share(|it| it.cpus),
        share(|it| it.memory / f64::from(1 << 30)),
        cordoned,
    ]
}

fn render(overview: &Overview, is_wide: bool) -> String {
    let mut places = BTreeMap::<&str, BTreeMap<(usize, &str), Vec<_>>>::new();
    // By length first, so that r2 comes before r10.
    overview.nodes.iter().for_each(|it| {
        places.entry(&it.sub_cluster).or_default().entry((it.rack.len(), &it.rack)).or_default().push(it)
    });
    let mut rows = vec![
        ["SUB-CLUSTER", "RACK", "NODES", "FREE-GPU-NODES", "GPUS", "CPUS", "MEMORY(GiB)", "CORDONED"].map(String::from),
    ];
    for (sub_cluster, racks) in &places {
        rows.extend(racks.iter().map(|((_, rack), nodes)| row([sub_cluster, rack], nodes)));
        rows.extend(
            (racks.len() > 1)
                .then(|| row([sub_cluster, "<all>"], &racks.values().flatten().copied().collect::<Vec<_>>())),
        );
    }
    table(rows, if is_wide { 8 } else { 7 })
}
