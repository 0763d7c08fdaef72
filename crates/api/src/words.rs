//! Numbers, as people read them.

/// Such as "1 pod" or "2 pods".
pub fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Two or three significant digits, with the cut-offs that kubectl's users know.
pub fn age(seconds: i64) -> String {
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
