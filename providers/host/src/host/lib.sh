# shellcheck shell=sh
# Functions that kprov's scripts on a host share. They need only sh, find and coreutils,
# GNU's or uutils', and go by exit statuses, never by a message's wording.

export LC_ALL=C
digests=/run/kprov-digests
newline='
'

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

# Whether anything is at $1. It ends the script if that cannot be known.
exists() {
    if [ -e "$1" ] || [ -L "$1" ]; then return 0; fi
    # It is absent only if the deepest directory that can be seen on the way doesn't list the next name.
    entry=$1
    case $entry in /*) ;; *) entry=./$entry ;; esac
    until [ -z "${entry%/*}" ] || [ -e "${entry%/*}" ]; do entry=${entry%/*}; done
    above=${entry%/*}/
    [ -d "$above" ] || return 1
    [ -x "$above" ] || fail "cannot look for $1: $above may not be searched"
    if [ -L "$entry" ] || [ ! -r "$above" ]; then return 1; fi
    names=$(ls -A -- "$above") || fail "cannot look for $1: $above cannot be listed"
    case "$newline$names$newline" in
        *"$newline${entry##*/}$newline"*) [ -e "$entry" ] || fail "cannot look for $1: $entry cannot be examined" ;;
    esac
    [ -e "$1" ]
}

# Sets $identity to what changes whenever the content of $1 does, and $memo to where the file's hash
# is remembered, if it is large enough for that. No program can set the ctime back.
identify() {
    identity=$(stat -L -c '%s %d-%i %y %z' -- "$1")
    memo=${identity#* }
    memo=$digests/${memo%% *}
    [ "${identity%% *}" -ge 1000000 ] || memo=
}

remember() {
    [ -z "$memo" ] || (umask 077 && mkdir -p "$digests" && echo "$sum $identity" >"$memo") 2>/dev/null || :
}

# Sets $sum to the SHA-256 of $1.
checksum() {
    identify "$1"
    if [ -r "$memo" ] && read -r sum known <"$memo" && [ "$known" = "$identity" ]; then return; fi
    # A file that is being written could change again within the same tick of the clock.
    if [ -n "$memo" ] && [ $(($(date +%s) - $(stat -L -c %Z -- "$1"))) -lt 2 ]; then memo=; fi
    sum=$(sha256sum <"$1")
    sum=${sum%% *}
    remember
}

# Whether $1 is a regular file with the SHA-256 $2.
holds() {
    [ -f "$1" ] && [ ! -L "$1" ] || return 1
    checksum "$1"
    [ "$sum" = "$2" ]
}

# set_access PATH MODE OWNER GROUP. The mode comes last, because chown clears set-ID bits.
set_access() {
    chown -- "${3:-+$(id -u)}:${4:-+$(id -g)}" "$1"
    chmod -- "$2" "$1"
}

# put PATH SHA256 MODE OWNER GROUP replaces a file with standard input, all at once or not at all.
put() {
    if [ -d "$1" ]; then fail "$1 is a directory"; fi
    (umask 022 && mkdir -p -- "${1%/*}/")
    # The prefix is fixed for each path, so that what a killed copy left is cleared by the next.
    prefix=${1%/*}/.kprov-$(printf %s "$1" | sha256sum | cut -c 1-16)
    rm -f -- "$prefix".*
    staged=$(mktemp -- "$prefix.XXXXXX")
    trap 'rm -f -- "$staged"' EXIT
    trap 'exit 1' HUP INT TERM PIPE
    cat >"$staged"
    sync -- "$staged"
    sum=$(sha256sum <"$staged")
    sum=${sum%% *}
    [ "$sum" = "$2" ] || fail "what arrived has another SHA-256 than was planned, so the file was left as it was"
    set_access "$staged" "$3" "$4" "$5"
    mv -f -T -- "$staged" "$1"
    # A new file takes its directory's SELinux label, which may not be the one that policy gives its path.
    if [ -e /sys/fs/selinux/enforce ]; then restorecon -- "$1" >/dev/null 2>&1 || :; fi
    sync -- "${1%/*}/"
    identify "$1"
    remember
}

# Prints one digest for all the files given, or nothing if none are.
digest_of() {
    [ $# -gt 0 ] || return 0
    listing=
    for file; do
        sum=absent
        if [ -f "$file" ]; then checksum "$file"; fi
        listing="$listing$sum $file "
    done
    printf %s "$listing" | sha256sum | cut -c 1-64
}

# Removes a file or a tree, but nothing that is mounted inside it. A mount point is emptied.
# Some releases of uutils' rm accept --one-file-system and ignore it.
wipe() {
    exists "$1" || return 0
    why=$(find "$1" -xdev -delete 2>&1) || { [ -d "$1" ] && [ -z "$(ls -A -- "$1")" ]; } || fail "$why"
}
