//! No pair of an object and a patch makes the merge panic.

#![no_main]

use std::sync::LazyLock;

use muster_api::Kind;
use muster_apiserver::{codec, patch};

static POD_GROUP: LazyLock<Kind> = LazyLock::new(muster_api::scheduling::pod_group);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(mut pair) = codec::json(data).map(|document| document.value) else { return };
    let Some([object, change]) = pair.as_array_mut().map(Vec::as_mut_slice) else { return };
    let schema = &POD_GROUP.versions[0].schema;
    if schema.prune(object).is_ok() && patch::strategic_merge(schema, object, change).is_ok() {
        let _ = schema.prune(object);
    }
});
