//! Kubernetes quantities, such as `500m`, `1.5Gi` and `2e3`.

/// One, in the finest step that Kubernetes keeps.
pub const NANO: i128 = 1_000_000_000;
/// Kubernetes caps a quantity here too.
const LARGEST: i128 = i64::MAX as i128 * NANO;

/// A quantity in billionths, rounded up. `None` if it is negative or not a quantity.
pub fn parse(text: &str) -> Option<i128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    let (twos, tens) = match suffix {
        "" => (0, 0),
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        _ if let Some(index) = ["k", "M", "G", "T", "P", "E"].iter().position(|it| *it == suffix) => {
            (0, 3 * (index as i32 + 1))
        }
        _ if let Some(index) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|it| *it == suffix) => {
            (10 * (index + 1), 0)
        }
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let tens = tens + 9 - i32::try_from(fraction.len()).ok()?;
    let (scaled, power) = (digits.saturating_mul(1 << twos), 10_i128.saturating_pow(tens.unsigned_abs()));
    Some(
        if tens >= 0 { scaled.saturating_mul(power) } else { scaled / power + i128::from(scaled % power != 0) }
            .min(LARGEST),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_notation_is_read_exactly() {
        let cases = [
            ("1", NANO),
            ("+0.5", NANO / 2),
            (".5", NANO / 2),
            ("100m", NANO / 10),
            ("1.5Gi", (3 << 29) * NANO),
            ("2k", 2000 * NANO),
            ("1E", 10_i128.pow(27)),
            ("1E3", 1000 * NANO),
            ("12e-1", NANO / 10 * 12),
            ("0.0000000001", 1),
            ("1e999", LARGEST),
        ];
        for (text, expected) in cases {
            assert_eq!(parse(text), Some(expected), "{text}");
        }
        for text in ["", "-1", "1.2.3", "1 Gi", "1K", "Gi", "1e", "one"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_text_overflows(text in "[0-9]{0,45}\\.?[0-9]{0,45}(Ei|E|n|e-?[0-9]{1,5})?") {
            prop_assert!(parse(&text).is_none_or(|amount| (0..=LARGEST).contains(&amount)));
        }
    }
}
