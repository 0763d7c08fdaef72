control_plane := env("KUBEBUILDER_ASSETS", env("XDG_CACHE_HOME", home_directory() / ".cache") / "muster/kubernetes-1.34.3/bin")

tools := env("XDG_CACHE_HOME", home_directory() / ".cache") / "muster/tools"

export PATH := tools / "bin:" + env("PATH")

# Everything that CI runs
all: lint test e2e

# Check formatting, run clippy on all code, and check the licences of dependencies
lint: install-tools
    cargo-deny --log-level error --workspace --locked check licenses bans
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --all-features --locked -- --deny warnings
    cargo fmt --manifest-path fuzz/Cargo.toml --check
    cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target -- --deny warnings

# Run the tests that need only Rust
test:
    cargo test --workspace

# Run the tests that need a real etcd and kube-apiserver
e2e *args: install-control-plane install-tools
    cargo build --workspace --locked
    KUBEBUILDER_ASSETS={{ quote(control_plane) }} cargo test --workspace --locked --features control-plane --test e2e -- {{ args }}

# Run the chaos test for this long, with a new seed
soak minutes="60":
    seed=$(date +%s); echo "MUSTER_SEED=$seed"; MUSTER_SEED=$seed MUSTER_CHAOS_MINUTES={{ minutes }} just e2e chaos --nocapture

# Build the release archive in target/dist
dist:
    #!/usr/bin/env bash
    set -euo pipefail
    cargo build --release --locked
    target="${CARGO_TARGET_DIR:-target}"
    name="$("$target/release/muster" --version | tr ' ' -)-$(rustc --print host-tuple)"
    rm -rf "$target/dist"
    install -D --strip "$target/release/muster" "$target/dist/$name/muster"
    cp -r README.md CHANGELOG.md LICENSE deploy docs proto "$target/dist/$name"
    tar --directory "$target/dist" --owner 0 --group 0 --remove-files -czf "$target/dist/$name.tar.gz" "$name"
    echo "$target/dist/$name.tar.gz"

# Run every benchmark, which takes over an hour, or one of them, or one part of it. docs/performance.md lists them
bench name="*" *part: install-control-plane install-tools
    cargo build --release --workspace --locked
    KUBEBUILDER_ASSETS={{ quote(control_plane) }} cargo bench --workspace --locked --bench {{ quote(name) }} -- {{ part }}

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

# Install what the checks use, from conda-forge and Debian, unless it is there
install-tools:
    #!/usr/bin/env bash
    set -euo pipefail
    has() { for program; do command -v "$program" >/dev/null || return; done; }
    if ! has helm cargo-deny grpcurl || ! python3 -c 'import grpc_tools' 2>/dev/null; then
        micromamba create --quiet --yes --prefix {{ quote(tools) }} --channel conda-forge kubernetes-helm cargo-deny grpcurl grpcio-tools
    fi
    if ! has chromium strace; then
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends chromium strace >/dev/null
    fi
