//! A quantity is never negative, and a plain whole number is itself.

#![no_main]

use muster_api::quantity::{NANO, parse};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let amount = parse(text);
    assert!(amount.is_none_or(|amount| amount >= 0));
    if let Ok(number) = text.parse::<u32>() {
        assert_eq!(amount, Some(i128::from(number) * NANO));
    }
});
