//! Compiles etcd's protocol with protox. The etcd-client crate would need a system protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/etcd");
    let descriptors = protox::compile(["etcd/kv.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure().build_server(false).build_transport(false).compile_fds(descriptors)?)
}
