# shellcheck shell=bash
# What every script here needs: messages, the cache, and Debian packages.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=$(realpath -m "${KPROV_CACHE_DIR:-$HOME/.cache/kprov}")
PATH=$PATH:/usr/sbin:/sbin
export repo cache PATH

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# need_root WHY
need_root() {
    [ "$(id -u)" = 0 ] || die "$1, which needs root. Run: sudo $0"
}

# Runs a command and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || {
        printf '%s\n' "$output" | tail -n 30 | sed -E 's,://[^/[:space:]]*@,://,g' >&2
        return 1
    }
}

# Installs the Debian packages that are missing. Their services are neither started nor enabled.
apt_install() {
    local package missing=()
    command -v apt-get >/dev/null || die "this script installs with apt, so it needs Debian"
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing ${missing[*]}"
    (
        # Package scripts ask this file before they start a service.
        if [ ! -e /usr/sbin/policy-rc.d ]; then
            trap 'rm -f /usr/sbin/policy-rc.d' EXIT
            printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
            chmod 755 /usr/sbin/policy-rc.d
        fi
        quietly apt-get update || say "apt-get update failed; using the package lists that are here"
        DEBIAN_FRONTEND=noninteractive quietly apt-get -o DPkg::Lock::Timeout=600 \
            install --yes --no-install-recommends --no-remove "${missing[@]}"
    )
    if command -v systemctl >/dev/null; then
        dpkg-query -L "${missing[@]}" | sed -nE 's,^(/usr)?/lib/systemd/system/([^/@]+\.(service|socket))$,\2,p' |
            xargs -r systemctl disable >/dev/null 2>&1 || true
    fi
}

# Makes sure that cargo and the C libraries that kprov links are here.
need_toolchain() {
    local home
    # sudo resets PATH, and rustup keeps its toolchains in the home of whoever installed it.
    for home in "$HOME" "$(getent passwd "${SUDO_USER:-root}" | cut -d: -f6)"; do
        if ! command -v cargo >/dev/null && [ -x "$home/.cargo/bin/cargo" ]; then
            export PATH=$home/.cargo/bin:$PATH RUSTUP_HOME=${RUSTUP_HOME:-$home/.rustup}
        fi
    done
    apt_install build-essential pkg-config libssl-dev zlib1g-dev ca-certificates
    if ! command -v cargo >/dev/null; then
        install_rust
    fi
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}
}

# Installs the Rust that Cargo.toml asks for into the cache, since Debian's is too old.
install_rust() {
    local version url
    export RUSTUP_HOME=$cache/rust/rustup CARGO_HOME=$cache/rust/cargo
    PATH=$CARGO_HOME/bin:$PATH
    cargo --version >/dev/null 2>&1 && return
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$repo/Cargo.toml")
    say "Installing Rust $version in $cache/rust"
    apt_install curl
    url=https://static.rust-lang.org/rustup/dist/$(uname -m)-unknown-linux-gnu/rustup-init
    mkdir -p "$cache/rust"
    download "$url" "$url.sha256" "$cache/rust/rustup-init"
    chmod 755 "$cache/rust/rustup-init"
    quietly "$cache/rust/rustup-init" -y --no-modify-path --profile minimal --default-toolchain "$version" \
        --component clippy,rustfmt
}

# download URL CHECKSUMS_URL FILE: the checksums are one SHA-256, or lines as sha256sum prints them.
download() {
    local fetch=(curl --fail --silent --show-error --location --retry 3 --connect-timeout 20) sum
    sum=$("${fetch[@]}" "$2" | awk -v name="${1##*/}" '{ sub(/.*[*\/]/, "", $2) } NR == 1 || $2 == name { sum = $1 }
        END { print sum }') || die "cannot download $2"
    "${fetch[@]}" --output "$3" "$1" || die "cannot download $1"
    [ "$(sha256sum <"$3")" = "$sum  -" ] || die "$1 does not match its checksum in $2"
}

# conda_package PREFIX PACKAGE [OPTION...]: fails where there is no micromamba, or conda-forge lacks the package.
conda_package() {
    command -v micromamba >/dev/null || return 1
    rm -rf "$1"
    quietly micromamba create --yes --override-channels --channel conda-forge --prefix "$@" && return
    say "conda-forge did not supply $2; trying the upstream release"
    rm -rf "$1"
    return 1
}

# need_program NAME PREFIX PACKAGE URL CHECKSUMS_URL: puts it on PATH, from conda-forge or else its makers' .tar.gz or program.
need_program() {
    export PATH=$2/bin:$PATH
    [ ! -e "$2/installed" ] || return 0
    say "Installing $1"
    if ! conda_package "$2" "$3"; then
        apt_install curl ca-certificates
        mkdir -p "$2/bin"
        download "$4" "$5" "$2/release"
        case $4 in
        *.tar.gz) tar -xzf "$2/release" --no-same-owner -C "$2/bin" "$1" || die "$4 has no $1" ;;
        *) install "$2/release" "$2/bin/$1" ;;
        esac
        rm "$2/release"
    fi
    touch "$2/installed"
}
