#!/bin/sh
# Makes the named tools available, installing those that are missing into the tools folder. No root is needed.
#
#   scripts/tools.sh [protoc] [etcd] [minio] [weed] [azurite] [java] [trino] [peers] [clients] [linters]
#                    [packagers] [js-example] [console] [chromium]
#                    [cargo-deny] [actionlint] [helm] [docker-compose] [shellcheck] [systemd-analyze]
#
# A program on PATH is used as it is. Otherwise it comes from conda-forge and is linked into TOOLS/bin, or failing
# that from apt-get or Homebrew. `peers`, `clients`, `linters` and `packagers` are virtual environments in TOOLS.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/calve/tools
python=${PYTHON:-python3}
PATH=$tools/bin:$PATH
mkdir -p "$tools/bin"

say() { echo "tools: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

apt_install() {
    have apt-get || return 1
    if [ "$(id -u)" = 0 ]; then as_root=; elif have sudo; then as_root=sudo; else return 1; fi
    say "installing $* with apt-get"
    $as_root apt-get update -qq && $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$@"
}

# venv NAME REQUIREMENTS: keeps TOOLS/NAME in step with a requirements file.
venv() {
    cmp -s "$2" "$tools/$1/requirements.txt" && "$tools/$1/bin/python" -c '' 2>/dev/null && return
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        { say "Python 3.11 or later is needed: install it, or name it in PYTHON"; return 1; }
    "$python" -c 'import ensurepip' 2>/dev/null || apt_install python3-venv ||
        { say "$python cannot make virtual environments: install python3-venv"; return 1; }
    say "installing the Python packages of ${2#"$root"/} into $tools/$1"
    "$python" -m venv "$tools/$1" &&
        "$tools/$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2" &&
        cp "$2" "$tools/$1/requirements.txt"
}

# conda_install NAME SPEC...: makes the conda-forge environment TOOLS/NAME.
conda_install() {
    prefix=$tools/$1
    shift
    say "installing $* from conda-forge into $prefix"
    rm -rf "$prefix"
    for client in micromamba mamba conda; do
        if have "$client"; then
            "$client" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
            return
        fi
    done
    venv rattler "$root/scripts/requirements-conda.txt" &&
        "$tools/rattler/bin/python" "$root/scripts/conda_install.py" "$prefix" "$@"
}

link() { [ -x "$1" ] && ln -sf "$1" "$tools/bin/"; }

# install PROGRAM CONDA_SPEC APT_PACKAGES BREW_FORMULA. An empty APT_PACKAGES means that Debian has none.
install() {
    conda_install "$1" "$2" && { link "$tools/$1/lib/jvm/bin/$1" || link "$tools/$1/bin/$1"; } && return
    # shellcheck disable=SC2086 # a list of packages
    [ -n "$3" ] && apt_install $3 && return
    if have brew; then
        say "installing $4 with Homebrew"
        brew install "$4" >&2 && link "$(brew --prefix "$4")/bin/$1" && return
    fi
    die "could not install $1: put it on PATH (conda-forge: $2, Homebrew: $4${3:+, Debian: $3}) and try again"
}

install_node() {
    have node || install node nodejs nodejs node
    have npm || link "$tools/node/bin/npm"
}

# node_packages NAME FOLDER: keeps TOOLS/NAME/node_modules in step with a folder's package.json, and any lock.
node_packages() {
    install_node || return
    cat "$2"/package*.json | cmp -s - "$tools/$1/installed" && return
    say "installing the packages of ${2#"$root"/} with npm into $tools/$1"
    mkdir -p "$tools/$1" && cp "$2"/package*.json "$tools/$1/" &&
        npm install --silent --no-audit --no-fund --prefix "$tools/$1" >&2 &&
        cat "$2"/package*.json >"$tools/$1/installed"
}

install_azurite() {
    install_node || return
    say "installing azurite with npm into $tools/azurite"
    npm install --silent --no-audit --no-fund --prefix "$tools/azurite" azurite@3.35.0 >&2 &&
        link "$tools/azurite/node_modules/.bin/azurite-blob"
}

# Spark 3.5 does not run on later releases.
have_java_17() { java -version 2>&1 | grep -q 'version "17[."]'; }

# Version 1 is another program, which does not follow the Compose specification.
have_compose() { docker-compose version --short 2>/dev/null | grep -qv '^1\.'; }

for tool in "$@"; do
    case $tool in
    protoc) have protoc || install protoc libprotobuf "protobuf-compiler libprotobuf-dev" protobuf ;;
    etcd) have etcd || install etcd etcd etcd-server etcd ;;
    minio) have minio || install minio minio-server "" minio ;;
    weed) have weed || install weed seaweedfs=4 "" seaweedfs ;;
    azurite) have azurite-blob || install_azurite || die "could not install azurite with npm" ;;
    java)
        have_java_17 || install java openjdk=17 openjdk-17-jre-headless openjdk@17
        hash -r
        have_java_17 || die "the first java on PATH is not Java 17: link Java 17 as $tools/bin/java"
        ;;
    trino)
        [ -f "$tools/trino/installed" ] || { conda_install trino trino-server=434 && touch "$tools/trino/installed"; } ||
            die "could not install trino-server from conda-forge"
        ;;
    helm) have helm || install helm kubernetes-helm=4 "" helm ;;
    docker-compose) have_compose || install docker-compose docker-compose=5 "" docker-compose ;;
    shellcheck) have shellcheck || install shellcheck shellcheck=0.11 shellcheck shellcheck ;;
    systemd-analyze)
        have systemd-analyze || apt_install systemd || say "without systemd-analyze, the units cannot be checked"
        ;;
    peers) venv peers "$root/tests/requirements.txt" || die "could not install the Python peers" ;;
    clients) venv clients "$root/tests/clients/requirements.txt" || die "could not install the Python clients" ;;
    packagers) venv packagers "$root/scripts/requirements-package.txt" || die "could not install maturin" ;;
    js-example) node_packages js-example "$root/examples/grpc-job" || die "npm install failed" ;;
    console)
        node_packages console "$root/console" || die "npm install failed"
        [ -e "$root/console/node_modules" ] || ln -sfn "$tools/console/node_modules" "$root/console/node_modules"
        ;;
    chromium) have chromium || apt_install chromium || die "link Chromium or Chrome as $tools/bin/chromium" ;;
    cargo-deny) have cargo-deny || install cargo-deny cargo-deny=0.19 "" cargo-deny ;;
    actionlint) have actionlint || install actionlint actionlint=1.7 "" actionlint ;;
    linters) venv linters "$root/scripts/requirements-lint.txt" || die "could not install the Python linters" ;;
    *) die "unknown tool '$tool': the top of $0 lists them" ;;
    esac
done
