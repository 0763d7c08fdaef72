//! Compiles `proto/` with protox, so that no system protoc is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let descriptors = protox::compile(["muster/shard/v1/shard.proto", "planner/planner.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure().build_transport(false).btree_map(".").compile_fds(descriptors)?)
}
