# Calve's image. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t calve:0.1.0 .

FROM rust:1.95-slim-trixie AS build
# libprotobuf-dev has the well-known types that etcd's and Calve's .proto files import.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libprotobuf-dev make protobuf-compiler \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
ARG X86_CPU=x86-64-v3
ENV CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS="-C target-cpu=$X86_CPU"
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --locked --release --bin calve && cp target/release/calve /calve

# Compose and the chart use this image's bash to work out a worker's address.
FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 calve \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/calve --shell /usr/sbin/nologin calve \
    && install -d -o calve -g calve /var/lib/calve /var/cache/calve
COPY --from=build /calve /usr/local/bin/calve
COPY LICENSE /usr/share/doc/calve/LICENSE

# A number, since Kubernetes cannot tell that a name is not root.
USER 10001:10001
WORKDIR /var/lib/calve
# Beyond loopback, a server refuses to start until it has a password.
ENV CALVE_LISTEN=0.0.0.0:50051 \
    CALVE_HTTP=0.0.0.0:8181 \
    CALVE_SPILL_DIR=/var/cache/calve
EXPOSE 50051 8181
ENTRYPOINT ["calve"]
CMD ["serve"]
