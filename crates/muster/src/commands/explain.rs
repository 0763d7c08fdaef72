//! An explanation, in lines.

use muster_api::words::count;
use muster_proto::v1::{Exclusion, Explanation, Holder, Members, Moment, Placement, Reference};

use super::output::{age, table};

/// Of each list, without -o wide.
const MOST_LINES: usize = 8;

fn named(subject: &Reference) -> String {
    format!("{} {}/{}", subject.kind, subject.namespace, subject.name)
}

pub(super) fn render(explanation: &Explanation, is_wide: bool) -> String {
    let Explanation {
        subject,
        verdict: _,
        message,
        queue,
        members,
        nodes,
        exclusions,
        nearest,
        holders,
        suggestions,
        placements,
        timeline,
    } = explanation;
    let queue = queue.iter().map(|it| {
        let place = if it.sub_cluster.is_empty() { String::new() } else { format!(" in {}", it.sub_cluster) };
        format!("number {} of {}{place}", it.position, it.length)
    });
    let members = members.iter().map(|Members { group, needed, missing, waiting, placed }| {
        let lack = if *missing > 0 { format!(", {missing} missing") } else { String::new() };
        format!("{group} needs {needed}: {placed} placed, {waiting} waiting{lack}")
    });
    let nearest = nearest.iter().map(|it| {
        let rules = it.exclusions.iter().map(|it| &*it.rule).collect::<Vec<_>>().join(", ");
        format!(
            "{}={} fits {} of {}{}{rules}",
            it.key,
            it.value,
            it.fits,
            it.needed,
            if rules.is_empty() { "" } else { ", then lacks: " }
        )
    });
    let holders = holders.iter().map(|Holder { subject, pods, priority, reserved }| match subject {
        Some(subject) => format!(
            "{}: {}{}, priority {priority}",
            named(subject),
            if *reserved { "room for " } else { "" },
            count(*pods, "pod")
        ),
        None => format!("others: {}", count(*pods, "pod")),
    });
    let moment = |Moment { time, reason, message }: &Moment| {
        format!(
            "{} ago, {reason}{}{message}",
            age(time.map_or(0, |it| it.seconds)),
            if message.is_empty() { "" } else { ": " }
        )
    };
    let sections: [(&str, Vec<String>); 8] = [
        ("Queue", queue.collect()),
        ("Members", members.collect()),
        (
            "Ruled out",
            exclusions
                .iter()
                .map(|Exclusion { rule, nodes: some }| format!("{some} of {}: {rule}", count(*nodes, "node")))
                .collect(),
        ),
        ("Nearest", nearest.collect()),
        ("In the way", holders.collect()),
        (
            "To fit now",
            suggestions
                .iter()
                .zip(0..)
                .map(|(words, index)| format!("{}{words}", if index > 0 { "or " } else { "" }))
                .collect(),
        ),
        (
            "Nodes",
            placements
                .iter()
                .map(|Placement { group, node, pods }| format!("{node}: {} of {group}", count(*pods, "pod")))
                .collect(),
        ),
        ("Timeline", timeline.iter().filter(|_| is_wide).map(moment).collect()),
    ];
    let rows = sections.into_iter().flat_map(|(title, mut lines)| {
        if !is_wide && lines.len() > MOST_LINES {
            let rest = lines.split_off(MOST_LINES - 1).len();
            lines.push(format!("and {rest} more, with -o wide"));
        }
        lines
            .into_iter()
            .zip(0..)
            .map(move |(line, index)| [if index == 0 { format!("  {title}") } else { String::new() }, line])
    });
    format!("{}{message}\n{}", subject.as_ref().map(|it| named(it) + ": ").unwrap_or_default(), table(rows, 2))
}
