#!/usr/bin/env bash
# Runs a cluster as local processes on loopback, until Ctrl-C or SIGTERM. See docs/deploying.md.
set -euo pipefail

usage() {
    cat <<'END'
Usage: deploy/local.sh [OPTION VALUE]...

Runs etcd, an S3 server, two coordinators and workers on 127.0.0.1, until Ctrl-C.

  --dir DIR          data and logs, kept for the next run    [./calve-cluster]
  --calve FILE       the program                             [calve on PATH, or that of `make build`]
  --workers N        how many workers                        [2]
  --grpc-ports A,B   the coordinators' Flight SQL ports      [50051,50052]
  --http-ports A,B   their REST catalog ports                [8181,8182]
  --etcd-ports A,B   etcd's client and peer ports            [23790,23800]
  --s3-port PORT     the S3 server's port                    [9000]
END
}

say() { echo "local: $*" >&2; }
die() { say "$@"; exit 1; }
misused() { say "$* (see --help)"; exit 2; }

cache=${XDG_CACHE_HOME:-$HOME/.cache}/calve
PATH=$cache/tools/bin:$PATH
dir=./calve-cluster
calve=$(command -v calve || echo "${CARGO_TARGET_DIR:-$cache/target}/debug/calve")
workers=2 grpc_ports=50051,50052 http_ports=8181,8182 etcd_ports=23790,23800 s3_port=9000

number='[1-9][0-9]*'
pair="$number,$number"
while (($#)); do
    case $1 in
    -h | --help) usage; exit ;;
    --dir) dir=${2-} form=.+ ;;
    --calve) calve=${2-} form=.+ ;;
    --workers) workers=${2-} form=$number ;;
    --grpc-ports) grpc_ports=${2-} form=$pair ;;
    --http-ports) http_ports=${2-} form=$pair ;;
    --etcd-ports) etcd_ports=${2-} form=$pair ;;
    --s3-port) s3_port=${2-} form=$number ;;
    *) misused "unknown option $1" ;;
    esac
    [[ ${2-} =~ ^$form$ ]] || misused "$1 cannot be '${2-}'"
    shift 2
done

command -v "$calve" >/dev/null || die "there is no program $calve: run \`make build\`, or give --calve"
for program in etcd minio; do
    command -v "$program" >/dev/null || die "$program is not installed: run \`scripts/tools.sh $program\`"
done

mkdir -p "$dir"/{logs,s3/calve} # MinIO takes each top-level folder for a bucket.
dir=$(cd "$dir" && pwd)
if [[ -f $dir/pid ]] && kill -0 "$(<"$dir/pid")" 2>/dev/null; then
    die "process $(<"$dir/pid") already runs a cluster in $dir; if it does not, delete $dir/pid"
fi

# The children, in the order of their start.
names=() pids=()

# Asks the shell rather than the system, where the id of a child that has ended may be a stranger's by now.
runs() { [[ $'\n'$(jobs -p -r; jobs -p -s)$'\n' == *$'\n'$1$'\n'* ]]; }

# start NAME READY COMMAND...: starts a child, and waits until it prints READY. A stranger could answer a probe.
start() {
    local name=$1 ready=$2 log=$dir/logs/$1.log deadline=$((SECONDS + 120))
    shift 2
    : >"$log"
    # In a process group of its own, it does not get the terminal's Ctrl-C before its turn.
    set -m
    "$@" </dev/null >>"$log" 2>&1 &
    pids+=($!) names+=("$name")
    set +m
    until grep -q "$ready" "$log"; do
        if ! runs $! || ((SECONDS > deadline)); then
            tail -n 5 "$log" >&2
            die "$name did not start: see $log"
        fi
        sleep 0.05
    done
}

# The last goes first, so that each drains while what it needs still runs.
# shellcheck disable=SC2329 # the trap calls it
stop() {
    trap '' INT TERM HUP PIPE
    set +e
    local i deadline
    for ((i = ${#pids[@]} - 1; i >= 0; i--)); do
        deadline=$((SECONDS + ${CALVE_DRAIN_TIMEOUT:-30} + 15))
        runs "${pids[i]}" && kill "${pids[i]}"
        while runs "${pids[i]}" && ((SECONDS < deadline)); do sleep 0.05; done
        runs "${pids[i]}" && kill -KILL "${pids[i]}" && say "${names[i]} did not stop, and was killed"
        wait "${pids[i]}" 2>/dev/null
    done
    rm -f "$dir/pid"
    say stopped
}
trap stop EXIT
trap 'exit 0' INT TERM HUP
echo $$ >"$dir/pid"

# The caller's settings must not point a child at other data, or change how it is reached.
unset "${!AWS_@}" "${!ETCD_@}" "${!MINIO_@}" "${!CALVE_ETCD@}" "${!CALVE_TLS@}" CALVE_ADVERTISE
export NO_PROXY=127.0.0.1${NO_PROXY:+,$NO_PROXY}

[[ -s $dir/s3-key ]] || (umask 077 && od -An -N16 -tx1 /dev/urandom | tr -d ' ' >"$dir/s3-key")
AWS_SECRET_ACCESS_KEY=$(<"$dir/s3-key")
export AWS_ACCESS_KEY_ID=calve AWS_SECRET_ACCESS_KEY AWS_REGION=us-east-1
export AWS_ENDPOINT_URL=http://127.0.0.1:$s3_port AWS_ALLOW_HTTP=true

etcd=http://127.0.0.1:${etcd_ports%,*} peer=http://127.0.0.1:${etcd_ports#*,}
start etcd 'ready to serve client requests' etcd --data-dir "$dir/etcd" --auto-compaction-retention 1h \
    --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"

MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_BROWSER=off MINIO_UPDATE=off \
    HOME=$dir start s3 'API: http://' minio server "$dir/s3" --address "127.0.0.1:$s3_port"

listening='calve: listening on grpc'
for ((n = 1; n <= workers; n++)); do
    start "worker-$n" "$listening" "$calve" worker --etcd "$etcd" --listen 127.0.0.1:0 --http 127.0.0.1:0
done
grpc=("${grpc_ports%,*}" "${grpc_ports#*,}") http=("${http_ports%,*}" "${http_ports#*,}")
for n in 0 1; do
    start "coordinator-$((n + 1))" "$listening" "$calve" coordinator --etcd "$etcd" --warehouse s3://calve/warehouse \
        --listen "127.0.0.1:${grpc[n]}" --http "127.0.0.1:${http[n]}"
done

cat <<END
Flight SQL    grpc://127.0.0.1:${grpc[0]}  grpc://127.0.0.1:${grpc[1]}
REST catalog  http://127.0.0.1:${http[0]}  http://127.0.0.1:${http[1]}
etcd          $etcd
S3            $AWS_ENDPOINT_URL, with the key id calve and the key in $dir/s3-key
Logs          $dir/logs
Processes    $(for i in "${!pids[@]}"; do printf ' %s=%s' "${names[i]}" "${pids[i]}"; done)

  $calve sql --url grpc://127.0.0.1:${grpc[0]} 'SHOW WORKERS'

END
say "ready; stop it with Ctrl-C, or: kill $$"

# The rest go on when one ends, so that a failure can be tried out.
wait
die "every process has ended: see $dir/logs"
