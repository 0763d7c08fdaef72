//! Compiles `proto/` with protox, so that no system protoc is needed.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let mut compiler = protox::Compiler::new(["../../proto"])?;
    compiler.include_imports(true).include_source_info(true).open_file("muster/v1/workloads.proto")?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("public.bin"), compiler.encode_file_descriptor_set())?;
    compiler.open_files(["muster/query/v1/query.proto", "muster/shard/v1/shard.proto", "planner/planner.proto"])?;
    Ok(tonic_prost_build::configure()
        .build_transport(false)
        .btree_map(".")
        .compile_fds(compiler.file_descriptor_set())?)
}
