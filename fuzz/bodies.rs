//! Whatever decodes, in any format, can be validated and converted, and stays within its schema.

#![no_main]

use std::sync::LazyLock;

use muster_api::Kind;
use muster_api::meta::Lenient;
use muster_apiserver::codec;

static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(muster_api::kinds);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, body @ ..] = data else { return };
    let versions: Vec<_> = KINDS.iter().flat_map(|kind| &kind.versions).collect();
    let version = versions[usize::from(*choice) % versions.len()];
    let enveloped = [b"k8s\0", body].concat();
    for document in
        [codec::json(body), codec::yaml(body), codec::protobuf(&enveloped, &version.schema)].into_iter().flatten()
    {
        let mut object = document.value;
        if version.schema.prune(&mut object).is_err() {
            continue;
        }
        object.remove("metadata");
        version.schema.complete(&mut object);
        if version.validate(&object, None).unwrap().is_empty() {
            assert_eq!(version.view(version.store(object.clone(), None)), object);
        }
    }
});
