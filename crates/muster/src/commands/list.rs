//! `muster list`.

use anyhow::Result;
use clap::Args;
use muster_proto::v1::{GetRequest, ListRequest, ListResponse, RoleStatus, Workload};

use super::connection::{Connection, complaint};
use super::output::{Format, age, print, table};

#[derive(Args)]
pub(crate) struct List {
    /// Show only this one. With -o wide, also its pods
    name: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
}

pub(super) async fn run(
    args: List,
    Connection { mut client, namespace }: Connection,
    format: Option<Format>,
) -> Result<()> {
    let is_wide = format.is_some();
    if let Some(name) = args.name {
        let workload = client.get(GetRequest { namespace, name }).await.map_err(complaint)?.into_inner();
        let pods = workload.pods.iter().map(|it| [&it.name, &it.role, &it.phase, &it.node].map(String::clone));
        let pods = table([["POD", "ROLE", "PHASE", "NODE"].map(String::from)].into_iter().chain(pods), 4);
        let summary = |it: &Workload| render(std::slice::from_ref(it), false, is_wide);
        return print(format, &workload, |it| if is_wide { format!("{}\n{pods}", summary(it)) } else { summary(it) });
    }
    let (mut all, namespace) = (ListResponse::default(), if args.all_namespaces { String::new() } else { namespace });
    loop {
        let request = ListRequest { namespace: namespace.clone(), page_size: 500, page_token: all.next_page_token };
        let page = client.list(request).await.map_err(complaint)?.into_inner();
        all.workloads.extend(page.workloads);
        all.next_page_token = page.next_page_token;
        if all.next_page_token.is_empty() {
            break;
        }
    }
    if all.workloads.is_empty() && format.is_none_or(|it| it == Format::Wide) {
        eprintln!("No workloads found.");
        return Ok(());
    }
    print(format, &all, |all| render(&all.workloads, args.all_namespaces, is_wide))
}

pub(super) fn total(workload: &Workload, count: fn(&RoleStatus) -> u32) -> u64 {
    workload.roles.iter().map(|role| u64::from(count(role))).sum()
}

fn render(workloads: &[Workload], with_namespace: bool, is_wide: bool) -> String {
    let row = |it: &Workload| {
        let share = |count| format!("{}/{}", total(it, count), total(it, |role| role.count));
        let roles = it.roles.iter().map(|role| format!("{}:{}", role.name, role.count)).collect::<Vec<_>>().join(",");
        let (phase, age) = (format!("{:?}", it.phase()), age(it.created.map_or(0, |time| time.seconds)));
        [
            it.namespace.clone(),
            it.name.clone(),
            phase,
            share(|role| role.ready),
            share(|role| role.succeeded),
            age,
            roles,
            it.message.clone(),
        ]
    };
    let heading = ["NAMESPACE", "NAME", "PHASE", "READY", "DONE", "AGE", "ROLES", "MESSAGE"].map(String::from);
    let mut rows: Vec<_> = [heading].into_iter().chain(workloads.iter().map(row)).collect();
    rows.iter_mut().filter(|_| !with_namespace).for_each(|row| row[0].clear());
    table(rows, if is_wide { 8 } else { 6 })
}
