# A cluster on one machine: etcd, an S3 server, two coordinators and workers. See docs/deploying.md.
name: calve

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 12

x-cluster: &cluster
  CALVE_ETCD: http://etcd:2379
  CALVE_DRAIN_TIMEOUT: "30"
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ALLOW_HTTP: "true"
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: calve
  AWS_SECRET_ACCESS_KEY: &s3-key ${S3_SECRET_KEY:?choose a key of at least 8 characters for the S3 server}

x-calve: &calve
  <<: *confined
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  # Without a limit, each process would count on 60% of the machine.
  mem_limit: ${NODE_MEMORY:-2g}
  # Longer than the drain timeout.
  stop_grace_period: 40s
  # Each container gets a spill volume of its own.
  volumes: [/var/cache/calve]
  healthcheck:
    <<: *health
    # The image has no HTTP client.
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/8181 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q '^HTTP/1.. 200' <&3

x-coordinator: &coordinator
  <<: *calve
  command: [coordinator]
  environment:
    <<: *cluster
    CALVE_WAREHOUSE: s3://calve/warehouse
    CALVE_ADMIN_PASSWORD: ${CALVE_ADMIN_PASSWORD:?choose a password for admin}
  # Services stop in the opposite order, so a coordinator has workers while it drains.
  depends_on:
    worker: { condition: service_started }

services:
  etcd:
    <<: *confined
    build: { context: ., target: etcd }
    command:
      - --data-dir=/data/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      # Otherwise etcd keeps every revision, and stops taking writes at its quota.
      - --auto-compaction-retention=1h
    volumes: ["etcd:/data"]
    healthcheck:
      <<: *health
      test: [CMD, etcdctl, endpoint, health]

  s3:
    <<: *confined
    build: { context: ., target: s3 }
    command: [server, /data, "--address=:9000"]
    environment:
      MINIO_ROOT_USER: calve
      MINIO_ROOT_PASSWORD: *s3-key
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["s3:/data"]
    healthcheck:
      <<: *health
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/127.0.0.1/9000 &&
          printf 'GET /minio/health/cluster HTTP/1.0\r\nHost: s3\r\n\r\n' >&3 &&
          grep -q '^HTTP/1.. 200' <&3

  coordinator-1:
    <<: *coordinator
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8181:8181"]

  coordinator-2:
    <<: *coordinator
    ports: ["127.0.0.1:50052:50051", "127.0.0.1:8182:8181"]

  worker:
    <<: *calve
    # Replicas share the service's name, so each advertises its own address. None has a published port.
    entrypoint: [bash, -c, 'exec calve worker --insecure --advertise "$$(hostname -i):50051"']
    environment: *cluster
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      etcd: { condition: service_healthy }
      s3: { condition: service_healthy }

volumes:
  etcd:
  s3:
