# shellcheck shell=bash
# Files from Debian's archive, whichever release the host runs. The caller sets $work and $arch.
: "${work:?}" "${arch:?}"

# Prints the Debian mirror that the host's apt uses.
debian_mirror() {
    local mirror=${KPROV_DEBIAN_MIRROR:-}
    [ -n "$mirror" ] || mirror=$(apt_mirrors)
    [ -n "$mirror" ] || { quietly apt-get update && mirror=$(apt_mirrors); }
    mirror=${mirror%%$'\n'*}
    # Cloud images name a file that lists the mirrors.
    if [[ $mirror == mirror+file:* ]]; then
        mirror=${mirror#mirror+file:}
        mirror=$(awk '/^[a-z]/ { print $1; exit }' "${mirror%/}")
    fi
    [ -n "$mirror" ] || die "apt knows no Debian mirror; set KPROV_DEBIAN_MIRROR to the URL of one"
    echo "${mirror%/}"
}

apt_mirrors() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed '/^cdrom:/d'
}

# bootstrap_debian SUITE DIRECTORY OPTION...
bootstrap_debian() {
    local mirror home=${HOME:-/root}
    mirror=$(debian_mirror)
    # debootstrap puts the URL in its arguments and in the new system, so its wget gets the login from a file.
    if [[ $mirror =~ ^([a-z]+://)([^/:]*):?([^/]*)@((\[[^/]+\]|[^/@:]+).*)$ ]]; then
        local parts=("${BASH_REMATCH[@]}")
        mirror=${parts[1]}${parts[4]} home=$work/home
        mkdir -m 700 "$home"
        [ ! -e ~/.wgetrc ] || cp ~/.wgetrc "$home"
        printf 'machine %s login %s password %s\n' "$(tr -d '[]' <<<"${parts[5]}")" \
            "$(netrc_word "${parts[2]}")" "$(netrc_word "${parts[3]}")" >"$home/.netrc"
    fi
    # In namespaces of its own, so that an interruption leaves no mount or process behind.
    HOME=$home quietly unshare --mount --pid --fork --kill-child --mount-proc \
        debootstrap "${@:3}" "$1" "$2" "$mirror"
}

# Decodes a part of a URL, and quotes it.
netrc_word() {
    local escaped
    escaped=$(sed -E 's/\\/\\\\/g; s/%([[:xdigit:]]{2})/\\x\1/g' <<<"$1")
    printf '"%s"' "$(printf %b "$escaped" | sed 's/["\\]/\\&/g')"
}

# download_debs SUITE DIRECTORY PACKAGE...: fetches signed packages without touching the host's apt state.
download_debs() {
    local suite=$1 into=$2 state=$work/apt-$1 mirror
    shift 2
    mirror=$(debian_mirror)
    mkdir -p "$state"/{lists/partial,cache} "$into"
    # The mirror's URL may have a login.
    chmod 700 "$state"
    echo "deb [arch=$arch signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/list"
    touch "$state/status"
    local apt=(apt-get -o "Dir::Etc::SourceList=$state/list" -o Dir::Etc::SourceParts=- -o "Dir::Cache=$state/cache"
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status" -o APT::Sandbox::User=root
        -o Acquire::Languages=none -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
    quietly "${apt[@]}" --error-on=any update
    (cd "$into" && quietly "${apt[@]}" download "$@")
}

# unpack_debs SUITE DIRECTORY PACKAGE...
unpack_debs() {
    local deb
    download_debs "$1" "$work/debs" "${@:3}"
    mkdir -p "$2"
    for deb in "$work"/debs/*.deb; do
        dpkg-deb --extract "$deb" "$2"
        rm "$deb"
    done
}
