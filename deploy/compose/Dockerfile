# etcd and MinIO for compose.yaml, from Debian's and conda-forge's packages. MinIO no longer publishes images.

FROM debian:trixie-slim AS base
RUN install -d -o 10001 -g 10001 /data

FROM base AS etcd
RUN apt-get update \
    && apt-get install --yes --no-install-recommends etcd-client etcd-server \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001
ENTRYPOINT ["etcd"]

FROM mambaorg/micromamba:2.3.3 AS conda
RUN micromamba install --yes --name base --override-channels --channel conda-forge minio-server

FROM base AS s3
COPY --from=conda /opt/conda/bin/minio /usr/local/bin/minio
# A new volume starts as a copy of /data, and MinIO takes each folder in it for a bucket.
RUN install -d -o 10001 -g 10001 /data/calve
USER 10001:10001
ENV HOME=/tmp
ENTRYPOINT ["minio"]
