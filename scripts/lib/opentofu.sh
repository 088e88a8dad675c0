# shellcheck shell=bash
# OpenTofu, which kprov is compared with. Source common.sh first.

# need_opentofu [PROVIDER...]: puts OpenTofu 1.11 on PATH, and lets `tofu init` find these providers
# without a network. Each comes once, from conda-forge or else from its makers.
need_opentofu() {
    local home=${cache:?}/opentofu provider registry
    local release=https://github.com/opentofu/opentofu/releases/download/v1.11.5/tofu_1.11.5
    need_program tofu "$home/tofu" opentofu=1.11 "${release}_linux_$(dpkg --print-architecture).tar.gz" \
        "${release}_SHA256SUMS"
    export TF_CLI_CONFIG_FILE=$home/tofurc CHECKPOINT_DISABLE=1
    printf 'provider_installation {\n  filesystem_mirror { path = "%s" }\n}\n' "$home/mirror" >"$TF_CLI_CONFIG_FILE"

    # A mirror's first folder is named after the registry that OpenTofu would otherwise ask.
    mkdir -p "$home/probe"
    echo 'provider "tls" {}' >"$home/probe/main.tf"
    registry=$(tofu -chdir="$home/probe" providers | sed -n 's,.*provider\[\([^/]*\)/.*,\1,p')
    mkdir -p "$home/mirror/${registry:?}/hashicorp"
    for provider; do
        [ -e "$home/$provider/installed" ] || install_provider "$provider" "$home/$provider"
        cp -rsf "$home/$provider"/plugins/*/hashicorp/"$provider" "$home/mirror/$registry/hashicorp"
    done
}

# install_provider NAME PREFIX: leaves it in PREFIX/plugins/*/hashicorp/NAME, in either of a mirror's layouts.
install_provider() {
    local -A versions=([archive]=2.8.0 [aws]=6.46.0 [google]=7.33.0 [kubernetes]=3.1.0 [local]=2.9.0 [null]=3.3.0
        [random]=3.9.0 [time]=0.14.0 [tls]=4.3.0)
    local name=terraform-provider-$1 version=${versions[$1]} folder=$2/plugins/upstream/hashicorp/$1 release archive
    say "Installing $name"
    if ! conda_package "$2" "$name=$version" --no-deps; then
        apt_install curl ca-certificates
        release=https://github.com/opentofu/$name/releases/download/v$version
        archive=${name}_${version}_linux_$(dpkg --print-architecture).zip
        mkdir -p "$folder"
        download "$release/$archive" "$release/${name}_${version}_SHA256SUMS" "$folder/$archive"
    fi
    touch "$2/installed"
}
