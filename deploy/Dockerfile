# From the repository's root: docker build --file deploy/Dockerfile --tag muster:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked
# The image has the binary, the C libraries that it loads, and the authorities that a collector or etcd may use.
RUN install -D --strip target/release/muster /image/muster \
    && install -d -m 1777 /image/tmp \
    && cp --parents --dereference $(ldd /image/muster | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/muster"]
