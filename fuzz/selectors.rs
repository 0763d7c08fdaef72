//! Any text is a selector or an error.

#![no_main]

use muster_apiserver::selector::{FieldSelector, LabelSelector};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = text.parse::<LabelSelector>() {
        assert_eq!(format!(" {text} ").parse(), Ok(selector));
    }
    if let Ok(selector) = text.parse::<FieldSelector>() {
        assert_eq!(format!(",{text},").parse(), Ok(selector));
    }
});
