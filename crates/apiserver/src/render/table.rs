//! The columns and cells of `kubectl get`.

use jiff::Timestamp;
use muster_api::kind::Column;
use muster_api::meta::Lenient;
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

/// Two or three significant digits, with the cut-offs that kubectl's users know.
fn age(seconds: i64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let (major, unit, minor, minor_unit) = match () {
        () if minutes < 2 => (seconds.max(0), "s", 0, ""),
        () if minutes < 10 => (minutes, "m", seconds % 60, "s"),
        () if hours < 3 => (minutes, "m", 0, ""),
        () if hours < 8 => (hours, "h", minutes % 60, "m"),
        () if days < 2 => (hours, "h", 0, ""),
        () if days < 8 => (days, "d", hours % 24, "h"),
        () if days < 730 => (days, "d", 0, ""),
        () => (days / 365, "y", days % 365, "d"),
    };
    if minor == 0 { format!("{major}{unit}") } else { format!("{major}{unit}{minor}{minor_unit}") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ages_lose_detail_as_they_grow() {
        let ages = [-1, 119, 125, 600, 10_860, 90_000, 180_000, 900_000].map(super::age);
        assert_eq!(ages, ["0s", "119s", "2m5s", "10m", "3h1m", "25h", "2d2h", "10d"]);
    }
}
