# shellcheck shell=bash
# Builds the images that kubeadm runs from the cached programs, as
# lab/control-plane/NAME/VERSION/ARCH/NAME.tar.
: "${cache:?}" "${work:?}" "${arch:?}"

# program_image NAME VERSION FILE: adds the program to whatever $work/NAME-VERSION already holds.
program_image() {
    add_program "$(binary "$1" "$2")" "$work/$1-$2" "/usr/local/bin/$1"
    oci_archive "localhost/$1:v$2" "$work/$1-$2" '{"Env":["PATH=/usr/local/bin:/usr/sbin"]}' "$3"
}

# kube-proxy gets the node image's iptables.
add_iptables() {
    local name
    mkdir -p "$1"
    # shellcheck disable=SC2016 # the image's shell expands it
    chroot "$cache/lab/image/" /bin/sh -c 'PATH=/usr/bin; files=$(echo /usr/sbin/xtables-nft-multi /usr/lib/*/xtables/*)
        { printf "%s\n" $files; ldd $files | grep -o "=> /[^ ]*" | cut -c4-; } | sort -u | tar -chT - 2>/dev/null' |
        tar -xC "$1"
    for name in ip{,6}tables{,-save,-restore}; do
        ln -s xtables-nft-multi "$1/usr/sbin/$name"
    done
}

# prepare_images VERSION NAME...
prepare_images() {
    local version=$1 name archive
    for name in "${@:2}"; do
        archive=$cache/lab/control-plane/$name/$version/$arch/$name.tar
        [ ! -f "$archive" ] || continue
        say "Assembling the image of $name $version"
        [ "$name" != kube-proxy ] || add_iptables "$work/$name-$version"
        program_image "$name" "$version" "$work/publishing"
        mkdir -p "${archive%/*}"
        mv "$work/publishing" "$archive"
    done
}
