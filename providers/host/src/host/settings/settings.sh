# shellcheck shell=sh disable=SC2154 # The caller sets $mode, and lib.sh sets $sum and $newline.
# Functions that compare a host with its settings. With mode=look they print what is amiss, and with mode=mend they put
# it right. Each is safe to repeat.
#
# Before anything changes, $records gets what undoes it and what must follow it. So a run that is cut short loses
# neither, and whatever is on record but no longer wanted is undone.

records=/var/lib/kprov/settings
wanted=$newline
if [ "$mode" = mend ]; then
    # shellcheck disable=SC2174 # Only the last directory holds copies of files.
    (umask 022 && mkdir -p -m 0700 "$records")
    mkdir -p "$records/files" "$records/sysctls" "$records/modules" "$records/packages" "$records/owed"
fi

# amiss KIND NAME WORDS succeeds if it is to be mended now.
amiss() {
    [ "$mode" = look ] || return 0
    printf 'amiss=%s %s\t%s\n' "$1" "$2" "$3"
    return 1
}

want() {
    wanted=$wanted$1$newline
}

is_unwanted() {
    [ -e "$1" ] || return 1
    case $wanted in *"$newline$1$newline"*) return 1 ;; esac
}

owe() {
    : >"$records/owed/$1"
    sync -- "$records/owed"
}

# Files

changing() {
    case $1 in
        "$anchors"/kprov-*) owe trust ;;
        */systemd/system/*) owe reload ;;
    esac
}

is_known() {
    case $2 in *[!0-9]*) getent -- "$1" "$2" >/dev/null ;; esac
}

has_access() {
    [ "$(stat -c %04a -- "$1")" = "$2" ] &&
        stat --printf '%u\n%U\n' -- "$1" | grep -qxF -- "${3:-0}" &&
        stat --printf '%g\n%G\n' -- "$1" | grep -qxF -- "${4:-0}"
}

# The plan knows a path only as it is written.
refuse_detour() {
    real=$(realpath -m -- "${1%/*}/")
    [ "$real" != "${1%/*}" ] || return 0
    for own in /etc/kubernetes /opt/kprov /var/lib/kprov /var/lib/etcd; do
        case $1 in "$own"/*) return 0 ;; esac
        case $real/ in "$(realpath -m "$own")"/*) fail "$1 leads into $own, which kprov manages; choose another path" ;; esac
    done
}

keep_original() {
    [ ! -d "$record" ] || return 0
    if [ -d "$1" ]; then fail "$1 is a directory"; fi
    rm -rf "$records/claim"
    mkdir "$records/claim"
    printf '%s\n' "$1" >"$records/claim/path"
    above=${1%/*}
    until [ -d "$above/" ]; do above=${above%/*}; done
    printf '%s\n' "$above" >"$records/claim/above"
    if exists "$1"; then cp -a -- "$1" "$records/claim/original"; fi
    find "$records/claim" ! -type l -exec sync -- {} +
    mv "$records/claim" "$record"
}

want_file() {
    record=$records/files/$(printf %s "$1" | sha256sum | cut -c 1-32)
    want "$record"
}

# place PATH SHA256 MODE OWNER GROUP BASE64. A second call follows the packages, which may bring its owner or replace it.
place() {
    want_file "$1"
    if [ "$mode" = mend ]; then
        refuse_detour "$1"
        if ! is_known passwd "$4" || ! is_known group "$5"; then
            [ -z "${has_packages-}" ] || fail "the host lacks the owner or group of $1; correct it, or add the package that makes it"
            return 0
        fi
        keep_original "$1"
    fi
    if ! holds "$1" "$2"; then
        if exists "$1"; then how=differs; else how='is missing'; fi
        amiss file "$1" "$1 $how" || return 0
        # A package has just brought its own, which is then the one to put back.
        case ${placed-} in *"$record"*) ! exists "$1" || exists "$record/original" || cp -a -- "$1" "$record/original" ;; esac
        changing "$1"
        printf %s "$6" | base64 -d | put "$1" "$2" "$3" "$4" "$5"
    elif ! has_access "$1" "$3" "$4" "$5" && amiss access "$1" "$1 has another mode or owner"; then
        set_access "$1" "$3" "$4" "$5"
    fi
    placed="${placed-} $record"
}

release_files() {
    for record in "$records"/files/*; do
        is_unwanted "$record" || continue
        path=$(cat "$record/path")
        amiss file "$path" "$path is left over" || continue
        changing "$path"
        # A package that came after the file left its own version beside it.
        for original in "$record/original" "$path.dpkg-dist" "$path.rpmnew" ''; do
            if [ -e "$original" ] || [ -L "$original" ]; then break; fi
        done
        if [ -n "$original" ]; then
            (umask 022 && mkdir -p -- "${path%/*}/")
            rm -f -- "$path.kprov-restored"
            cp -a -- "$original" "$path.kprov-restored"
            mv -f -T -- "$path.kprov-restored" "$path"
        else
            rm -f -- "$path"
            above=${path%/*}
            while [ "$above" != "$(cat "$record/above")" ] && rmdir -- "$above" 2>/dev/null; do above=${above%/*}; done
        fi
        rm -rf "$record"
    done
}

# Trusted CAs

if [ -d /etc/pki/ca-trust/source/anchors ]; then
    anchors=/etc/pki/ca-trust/source/anchors suffix=pem bundle=/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
elif [ -d /etc/pki/trust/anchors ]; then
    anchors=/etc/pki/trust/anchors suffix=pem bundle=/etc/ssl/ca-bundle.pem
elif [ -w /usr/local/share ]; then
    anchors=/usr/local/share/ca-certificates suffix=crt bundle=/etc/ssl/certs/ca-certificates.crt
else
    anchors=/etc/ssl/certs suffix=pem bundle=/etc/ssl/certs/ca-certificates.crt
fi

# anchor NAME SHA256 BASE64
anchor() {
    place "$anchors/kprov-$1.$suffix" "$2" 0644 '' '' "$3"
}

# Each argument is a line from the signature of one of the CAs.
bundle_has() {
    for line; do grep -qsF -- "$line" "$bundle" || return 1; done
}

refresh_trust() {
    if [ ! -e "$records/owed/trust" ] && bundle_has "$@"; then return; fi
    amiss trust store "$bundle does not match the trusted CAs" || return 0
    if command -v update-ca-trust >/dev/null; then
        update-ca-trust extract
    elif ! command -v update-ca-certificates >/dev/null; then
        [ $# = 0 ] || add_package ca-certificates
    elif [ "$suffix" = crt ]; then
        # Debian's would keep the links of a CA that has gone.
        find /etc/ssl/certs -maxdepth 1 -lname "$anchors/kprov-*" -xtype l -delete
        update-ca-certificates
    else
        update-ca-certificates
    fi >/dev/null </dev/null
    bundle_has "$@" || fail "the OS did not add every trusted CA to $bundle; see that each is a CA's certificate"
    rm -f "$records/owed/trust"
}

# Packages

if [ ! -w /usr/bin ]; then
    manager=
elif command -v apt-get >/dev/null; then
    manager=apt
elif command -v dnf >/dev/null; then
    manager=dnf
else
    manager=
fi

# Its argument is NAME or NAME=VERSION.
is_installed() {
    if [ "$manager" = dnf ]; then
        rpm -q --quiet -- "$(printf %s "$1" | tr '=' -)" || rpm -q --quiet --whatprovides -- "$1"
        return
    fi
    found=$(dpkg-query -W -f '${db:Status-Status} ${Version}\n' -- "${1%%=*}" 2>/dev/null) || return 1
    case $1 in
        *=*) printf '%s\n' "$found" | grep -qxF -- "installed ${1#*=}" ;;
        *) printf '%s\n' "$found" | grep -q '^installed ' ;;
    esac
}

# needrestart would restart the cluster's services, which the plan did not show.
manage() (
    # shellcheck disable=SC1090
    if [ -r "$proxy_file" ]; then set -a && . "$proxy_file" && set +a; fi
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    umask 022
    # apt refuses to work after an installation that was cut short.
    if [ -n "$(ls -A /var/lib/dpkg/updates 2>/dev/null)" ]; then dpkg --force-confold --configure -a || :; fi
    case $manager in
        apt) exec apt-get -q -y -o DPkg::Lock::Timeout=-1 -o APT::Cmd::Pattern-Only=true -o Dpkg::Use-Pty=0 \
            -o Dpkg::Options::=--force-confold "$@" ;;
        dnf) exec dnf -y --setopt=install_weak_deps=False --setopt=clean_requirements_on_remove=False "$@" ;;
        *) fail "the host has no apt or dnf that could install packages" ;;
    esac
) </dev/null >&2

add_package() {
    if [ "$manager" = dnf ]; then
        name=$(printf %s "$1" | tr '=' -)
        manage install "$name" || manage --refresh --setopt='*.skip_if_unavailable=True' install "$name" || :
    else
        # The lists are often absent or stale, or locked by the first boot's own update.
        for pause in none 0 5; do
            [ $pause = none ] || { sleep $pause && manage update; } || :
            if manage install --no-install-recommends --no-remove --allow-downgrades "$1"; then break; fi
        done
    fi
    is_installed "$1" || fail "$manager could not install $1; check that this is the package's own name, and the host's repositories"
}

package() {
    record=$records/packages/${1%%=*}
    want "$record"
    if is_installed "$1" || ! amiss package "$1" "the package $1 is not installed"; then return; fi
    is_installed "${1%%=*}" || : >"$record"
    add_package "$1"
}

is_spare() {
    case $1 in containerd* | runc | containernetworking-plugins) return 1 ;; esac
    is_installed "$1" || return 1
    if [ "$manager" = apt ]; then dpkg --no-act --remove -- "$1"; else rpm -e --test -- "$1"; fi >/dev/null 2>&1
}

# One that runs the pods stays, and so does any other for as long as a package needs it. Removing one may free another.
release_packages() {
    again=yes
    while [ -n "$again" ]; do
        again=
        for record in "$records"/packages/*; do
            name=${record##*/}
            if is_unwanted "$record" && is_spare "$name" && amiss package "$name" "the package $name is left over"; then
                manage remove "$name"
                rm "$record"
                again=yes
            fi
        done
    done
    for record in "$records"/packages/*; do
        if [ "$mode" = look ] || ! is_unwanted "$record"; then continue; fi
        if [ -n "${leaving-}" ] || ! is_installed "${record##*/}"; then rm "$record"; fi
    done
}

# Kernel modules

is_loaded() {
    for name in "$1" $(modprobe --resolve-alias -- "$1" 2>/dev/null); do
        name=$(printf %s "$name" | tr - _)
        [ ! -d "/sys/module/$name" ] || return 0
        ! { tr - _ <"/lib/modules/$(uname -r)/modules.builtin"; } 2>/dev/null | grep -qF "/$name.ko" || return 0
    done
    return 1
}

module() {
    want "$records/modules/$1"
    if is_loaded "$1" || ! amiss module "$1" "the kernel module $1 is not loaded"; then return; fi
    : >"$records/modules/$1"
    modprobe -- "$1" || :
    is_loaded "$1" || fail "cannot load the kernel module $1; check its name, and that the host has it for $(uname -r)"
}

# The kernel lets go of some that pods' traffic passes through. One that it holds on to stays until the next boot.
release_modules() {
    for record in "$records"/modules/*; do
        is_unwanted "$record" || continue
        amiss module "${record##*/}" "the kernel module ${record##*/} is left over" || continue
        case ${record##*/} in
            br_netfilter | bridge | overlay | veth | vxlan | dummy | nf_* | nft_* | xt_* | ip_* | iptable_* | ip6*) ;;
            *) rmmod -- "${record##*/}" 2>/dev/null || : ;;
        esac
        rm "$record"
    done
}

# Sysctls

value_of() {
    tr -s '\t\n' '  ' <"$1" | sed 's/ $//'
}

# tune KEY VALUE MODULE. The key exists only once that module, if there is one, is loaded.
tune() {
    knob=/proc/sys/$(printf %s "$1" | tr ./ /.)
    record=$records/sysctls/$(printf %s "$1" | tr / %)
    want "$record"
    if [ "$mode" = mend ] && [ ! -e "$knob" ] && [ -n "$3" ]; then modprobe -q -- "$3" 2>/dev/null || :; fi
    if [ ! -f "$knob" ]; then
        amiss sysctl "$1" "the kernel has no sysctl $1" || return 0
        fail "the kernel has no sysctl $1; check its name, or add its module to kernel_modules"
    fi
    live=$(value_of "$knob")
    if [ "$live" = "$2" ] || ! amiss sysctl "$1" "the sysctl $1 is $live"; then return; fi
    [ -e "$record" ] || printf '%s\n' "$live" >"$record"
    { printf '%s\n' "$2" >"$knob"; } 2>/dev/null || fail "the kernel refuses $2 for the sysctl $1, which stays $live"
    taken=$(value_of "$knob")
    [ "$taken" != "$2" ] || return 0
    { printf '%s\n' "$live" >"$knob"; } 2>/dev/null || :
    fail "the kernel turns $2 into $taken for the sysctl $1, which stays $live; give a value that it keeps"
}

# Its arguments are the keys that Kubernetes depends on as they are now.
release_sysctls() {
    for record in "$records"/sysctls/*; do
        is_unwanted "$record" || continue
        key=$(printf %s "${record##*/}" | tr % /)
        amiss sysctl "$key" "the sysctl $key is left over" || continue
        knob=/proc/sys/$(printf %s "$key" | tr ./ /.)
        case " $* " in
            *" $key "*) ;;
            *) [ ! -e "$knob" ] || cat "$record" >"$knob" ||
                fail "the kernel refuses the earlier value of the sysctl $key; reboot the host, or keep the setting" ;;
        esac
        rm "$record"
    done
}

# Services

reload_units() {
    [ -e "$records/owed/reload" ] && amiss reload units 'systemd has not read its new files' || return 0
    systemctl daemon-reload
    rm "$records/owed/reload"
}

require_unit() {
    [ "$(systemctl show --value -p LoadState -- "$1")" != not-found ] ||
        fail "the host has no $1 to restart; correct the name, or set it only for the nodes that have it"
}

# One that is stopped and disabled reads its settings when someone starts it.
restart() {
    if [ "$(systemctl show --value -p LoadState -- "$1")" = not-found ]; then
        systemctl stop -- "$1" 2>/dev/null || :
    elif systemctl is-active --quiet -- "$1" || systemctl is-failed --quiet -- "$1" ||
        [ "$(systemctl is-enabled -- "$1" 2>/dev/null)" = enabled ]; then
        systemctl reset-failed -- "$1" 2>/dev/null || :
        # systemd calls a simple service active as soon as it is forked.
        if ! { systemctl restart -- "$1" && sleep 1; } || systemctl is-failed --quiet -- "$1" ||
            [ "$(systemctl show --value -p SubState -- "$1")" = auto-restart ]; then
            journalctl --quiet --output cat --lines 6 --unit "$1" >&2 || :
            [ -n "${leaving-}" ] || fail "$1 does not run with its new settings; correct them, or stop and disable it"
        fi
    fi
    rm -f "$records/owed/restart $1"
}

# Where the OS started a service before the resource that is to manage it exists, that will find nothing to restart for.
restart_unclaimed() {
    [ -d "$service_records/$1" ] || ! systemctl is-active --quiet -- "$1" || systemctl restart -- "$1" || :
}

look_for_owed_restarts() {
    for record in "$records/owed/restart "*; do
        [ ! -e "$record" ] || amiss restart "${record##*/restart }" "${record##*/restart } has not restarted for its settings" || :
    done
}

# The lists of exceptions are left out, since they may grow without a restart.
look_at_proxy_of() {
    pid=$(systemctl show --value -p MainPID -- "$1")
    [ "${pid:-0}" != 0 ] && [ -r "$proxy_file" ] && [ -r "/proc/$pid/environ" ] || return 0
    [ "$(tr '\0' '\n' <"/proc/$pid/environ" | grep -E '^HTTPS?_PROXY=' | sort)" = "$(grep -E '^HTTPS?_PROXY=' "$proxy_file" | tr -d "'" | sort)" ] ||
        amiss restart "$1" "$1 runs with another proxy" || :
}

tidy_records() {
    rmdir "$records"/* "$records" "${records%/*}" 2>/dev/null || :
}
