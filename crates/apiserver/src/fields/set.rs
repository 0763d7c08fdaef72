//! Sets of fields, and their FieldsV1 form.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value};

/// One step down an object, as FieldsV1 spells it: `f:spec`, `k:{"name":"a"}` or `v:"orphan"`.
pub(super) type Step = Arc<str>;
pub(super) type Path = Vec<Step>;
pub(super) type FieldSet = BTreeSet<Path>;

/// Marks a node of the tree that is a member itself, besides having members below it.
const ITSELF: &str = ".";
/// Each member repeats the steps above it, and each comparison reads them all.
const MOST_PATH_BYTES: usize = 2048;

/// Whether `set` has `path`, or anything below it.
pub(super) fn covers(set: &FieldSet, path: &Path) -> bool {
    set.range::<Path, _>(path..).next().is_some_and(|next| next.starts_with(path))
}

pub(super) fn encode(set: &FieldSet) -> Value {
    let mut tree = Value::Object(Map::new());
    let mut paths = set.iter().peekable();
    while let Some(path) = paths.next() {
        let node = path.iter().fold(&mut tree, |node, step| &mut node[&**step]);
        let has_children = paths.peek().is_some_and(|next| next.starts_with(path));
        *(if has_children { &mut node[ITSELF] } else { node }) = Map::new().into();
    }
    tree
}

/// Leaves out paths that are too long, so nobody owns those.
pub(super) fn decode(tree: &Value) -> FieldSet {
    fn visit(node: &Value, room: usize, path: &mut Path, set: &mut FieldSet) {
        for (step, child) in node.as_object().into_iter().flatten().filter(|(step, _)| *step != ITSELF) {
            let Some(room) = room.checked_sub(step.len()) else { continue };
            path.push(step.as_str().into());
            if child.as_object().is_none_or(|below| below.is_empty() || below.contains_key(ITSELF)) {
                set.insert(path.clone());
            }
            visit(child, room, path, set);
            path.pop();
        }
    }
    let mut set = FieldSet::new();
    visit(tree, MOST_PATH_BYTES, &mut Path::new(), &mut set);
    set
}

/// A path as messages show it: `.status.conditions[type="Ready"].reason`.
pub(super) fn display(path: &Path) -> String {
    let show = |step: &Step| match step.split_at_checked(2) {
        Some(("f:", name)) => format!(".{name}"),
        Some(("v:", value)) => format!("[={value}]"),
        Some(("k:", keys)) if let Ok(keys) = serde_json::from_str::<Map<String, Value>>(keys) => {
            format!("[{}]", keys.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","))
        }
        _ => step.to_string(),
    };
    path.iter().map(show).collect()
}
