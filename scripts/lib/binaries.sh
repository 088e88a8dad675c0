# shellcheck shell=bash
# Fills the cache that `release_binary` reads: bin/NAME/VERSION/ARCH/NAME.
: "${cache:?}" "${work:?}" "${arch:?}"

# As in templates/platforms/local/main.tf.
crictl_version=1.34.0
age_version=1.1.1

# binary NAME VERSION
binary() {
    echo "$cache/bin/$1/$2/$arch/$1"
}

# cached VERSION NAME...
cached() {
    local name
    for name in "${@:2}"; do
        [ -x "$(binary "$name" "$1")" ] || return 1
    done
}

# publish DIRECTORY VERSION NAME...: each program appears whole or not at all.
publish() {
    local name
    for name in "${@:3}"; do
        install -m 755 "$1/$name" "$work/publishing"
        mkdir -p "$(dirname "$(binary "$name" "$2")")"
        mv "$work/publishing" "$(binary "$name" "$2")"
    done
}

# from_conda PREFIX SPEC...: fails where there is no micromamba, or conda-forge lacks the version.
from_conda() {
    command -v micromamba >/dev/null || return 1
    CONDA_PKGS_DIRS=$work/conda-packages quietly micromamba create --yes --quiet --no-deps \
        --root-prefix "$work/conda" --override-channels --channel conda-forge --prefix "$@" && return
    say "conda-forge did not supply ${*:2}; trying the upstream release"
    return 1
}

prepare_kubernetes() {
    local version=$1 dir=$work/kubernetes-$1 name url
    local names=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubeadm kubectl)
    cached "$version" "${names[@]}" && return
    say "Fetching Kubernetes $version"
    if ! from_conda "$dir" kubernetes-{server,node,client}"==$version"; then
        mkdir -p "$dir/bin"
        for name in "${names[@]}"; do
            url=https://dl.k8s.io/release/v$version/bin/linux/$arch/$name
            download "$url" "$url.sha256" "$dir/bin/$name"
        done
    fi
    publish "$dir/bin" "$version" "${names[@]}"
}

prepare_etcd() {
    local version=$1 dir=$work/etcd-$1 names=(etcd etcdctl etcdutl) url
    cached "$version" "${names[@]}" && return
    say "Fetching etcd $version"
    # conda-forge stops at 3.4, which is too old for Kubernetes 1.34, but Debian 13 has this one.
    if [ "$version" = 3.5.16 ]; then
        unpack_debs trixie "$dir" etcd-server etcd-client
        if [[ $("$dir/usr/bin/etcd" --version) == "etcd Version: $version"$'\n'* ]]; then
            publish "$dir/usr/bin" "$version" "${names[@]}"
            return
        fi
    fi
    url=https://github.com/etcd-io/etcd/releases/download/v$version
    mkdir -p "$dir"
    download "$url/etcd-v$version-linux-$arch.tar.gz" "$url/SHA256SUMS" "$dir.tgz"
    tar -xzf "$dir.tgz" -C "$dir" --strip-components 1
    publish "$dir" "$version" "${names[@]}"
}

prepare_age() {
    local dir=$work/age
    cached "$age_version" age age-keygen && return
    say "Fetching age $age_version"
    unpack_debs bookworm "$dir" age
    publish "$dir/usr/bin" "$age_version" age age-keygen
}

prepare_helm() {
    local version=$1 dir=$work/helm-$1 url
    cached "$version" helm && return
    say "Fetching Helm $version"
    if ! from_conda "$dir" "kubernetes-helm==$version"; then
        url=https://get.helm.sh/helm-v$version-linux-$arch.tar.gz
        mkdir -p "$dir/bin"
        download "$url" "$url.sha256sum" "$dir.tgz"
        tar -xzf "$dir.tgz" -C "$dir/bin" --strip-components 1
    fi
    publish "$dir/bin" "$version" helm
}

prepare_coredns() {
    local version=$1 dir=$work/coredns-$1 url
    cached "$version" coredns && return
    say "Fetching CoreDNS $version"
    if ! from_conda "$dir" "coredns==$version"; then
        url=https://github.com/coredns/coredns/releases/download/v$version/coredns_${version}_linux_$arch.tgz
        mkdir -p "$dir/bin"
        download "$url" "$url.sha256" "$dir.tgz"
        tar -xzf "$dir.tgz" -C "$dir/bin"
    fi
    publish "$dir/bin" "$version" coredns
}

# A cluster works without it, so a failure is only a warning.
prepare_crictl() {
    local dir=$work/crictl url=https://github.com/kubernetes-sigs/cri-tools/releases/download/v$crictl_version why
    url+=/crictl-v$crictl_version-linux-$arch.tar.gz
    cached "$crictl_version" crictl && return
    say "Fetching crictl $crictl_version"
    mkdir -p "$dir"
    if why=$(download "$url" "$url.sha256" "$dir.tgz" 2>&1); then
        tar -xzf "$dir.tgz" -C "$dir"
        publish "$dir" "$crictl_version" crictl
    else
        printf 'warning: nodes will have no crictl, which is only for looking at their containers: %s\n' "${why##*error: }" >&2
    fi
}

# offer_kubectl VERSION: a copy, since other users cannot see into root's cache. One that the machine has is left alone.
offer_kubectl() {
    local own found to=/usr/local/bin/kubectl
    own=$(binary kubectl "$1")
    if found=$(PATH=$PATH:${to%/*} command -v kubectl); then
        say "kubectl is already at $found; that of Kubernetes $1 is at $own"
    elif install -D -m 755 "$own" "$to.new" 2>/dev/null && mv "$to.new" "$to"; then
        say "Installed kubectl $1 as $to"
    else
        say "kubectl is at $own"
    fi
}
