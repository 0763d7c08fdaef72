//! The columns and cells of `kubectl get`.

use jiff::Timestamp;
use muster_api::kind::Column;
use muster_api::meta::Lenient;
use muster_api::words::age;
use serde_json::{Value, json};

const NAME: Column = Column {
    name: "Name",
    description: "The object's name.",
    wide: false,
    cell: |it| it["metadata"]["name"].text().into(),
};

const AGE: Column = Column {
    name: "Age",
    description: "The time since the object was created.",
    wide: false,
    cell: |it| match it["metadata"]["creationTimestamp"].text().parse::<Timestamp>() {
        Ok(created) => age(Timestamp::now().as_second() - created.as_second()),
        Err(_) => "<unknown>".into(),
    },
};

fn in_order(columns: &[Column]) -> impl Iterator<Item = &Column> {
    let (narrow, wide) = (columns.iter().filter(|it| !it.wide), columns.iter().filter(|it| it.wide));
    [&NAME].into_iter().chain(narrow).chain([&AGE]).chain(wide)
}

pub(super) fn definitions(columns: &[Column]) -> Value {
    let define = |Column { name, description, wide, .. }: &Column| {
        let format = if *name == NAME.name { "name" } else { "" };
        json!({ "name": name, "type": "string", "format": format, "description": description, "priority": u8::from(*wide) })
    };
    in_order(columns).map(define).collect()
}

pub(super) fn cells(columns: &[Column], stored: &Value) -> Value {
    in_order(columns).map(|column| (column.cell)(stored)).collect()
}
