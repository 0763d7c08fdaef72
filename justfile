control_plane := env("KUBEBUILDER_ASSETS", env("XDG_CACHE_HOME", home_directory() / ".cache") / "muster/kubernetes-1.34.3/bin")

clients := env("XDG_CACHE_HOME", home_directory() / ".cache") / "muster/clients"

# Everything that CI runs
all: lint test e2e

# Check formatting, and run clippy on all code
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --all-features --locked -- --deny warnings
    cargo fmt --manifest-path fuzz/Cargo.toml --check
    cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target -- --deny warnings

# Run the tests that need only Rust
test:
    cargo test --workspace

# Run the tests that need a real etcd and kube-apiserver
e2e *args: install-control-plane install-clients
    cargo build --workspace --locked
    PATH={{ quote(clients) }}/bin:"$PATH" KUBEBUILDER_ASSETS={{ quote(control_plane) }} cargo test --workspace --locked --features control-plane --test e2e -- {{ args }}

# Measure the API server beside a CRD on kube-apiserver, and with 100,000 groups
bench-api *part: install-control-plane
    cargo build --release --workspace --locked
    KUBEBUILDER_ASSETS={{ quote(control_plane) }} cargo bench --workspace --locked --bench api -- {{ part }}

# Measure preemption beside kube-scheduler, and what units that cannot fit cost the rest
bench-contention *part: install-control-plane
    cargo build --release --workspace --locked
    KUBEBUILDER_ASSETS={{ quote(control_plane) }} cargo bench --workspace --locked --bench contention -- {{ part }}

# Measure what policies add to a pod create, and automatic gangs to a drain
bench-adoption *part: install-control-plane
    cargo build --release --workspace --locked
    KUBEBUILDER_ASSETS={{ quote(control_plane) }} cargo bench --workspace --locked --bench adoption -- {{ part }}

# Measure the gateway, explanations and tracing
bench-gateway *part: install-control-plane
    cargo build --release --workspace --locked
    KUBEBUILDER_ASSETS={{ quote(control_plane) }} cargo bench --workspace --locked --bench gateway -- {{ part }}

# Measure the engine alone
bench-engine:
    cargo bench --workspace --locked --bench search

# Fuzz each of Muster's own parsers for this many seconds. Needs cargo-fuzz
fuzz seconds="60":
    for target in $(cargo fuzz list); do cargo fuzz run --sanitizer none "$target" -- -max_total_time={{ seconds }} || exit; done

# Install the control plane from conda-forge, unless KUBEBUILDER_ASSETS names one
install-control-plane:
    #!/usr/bin/env bash
    set -euo pipefail
    folder={{ quote(control_plane) }}
    if [ -n "${KUBEBUILDER_ASSETS:-}" ] || [ -x "$folder/kube-apiserver" ]; then exit 0; fi
    if ! command -v micromamba >/dev/null; then
        echo "no control plane: install micromamba, or set KUBEBUILDER_ASSETS to a folder with etcd, kubectl and the kube-* servers" >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$(dirname "$folder")" --channel conda-forge kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd

# Install grpcurl and Python's gRPC tools from conda-forge, and Chromium from Debian, unless they are there
install-clients:
    #!/usr/bin/env bash
    set -euo pipefail
    export PATH={{ quote(clients) }}/bin:"$PATH"
    if ! command -v grpcurl >/dev/null || ! python3 -c 'import grpc_tools' 2>/dev/null; then
        micromamba create --quiet --yes --prefix {{ quote(clients) }} --channel conda-forge grpcurl grpcio-tools
    fi
    if ! command -v chromium >/dev/null; then
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends chromium >/dev/null
    fi
