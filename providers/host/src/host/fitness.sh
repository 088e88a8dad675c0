# shellcheck shell=sh
# Functions that look for what kprov cannot mend on a host. They change nothing, and print key=value lines.

modules=/lib/modules/$(uname -r)

has_package_manager() {
    [ -w /usr/bin ] && { command -v apt-get || command -v dnf; } >/dev/null
}

look_for_programs() {
    if has_package_manager; then return; fi
    for program; do
        if [ "$program" = modprobe ] && [ ! -d "$modules" ]; then continue; fi
        command -v -- "$program" >/dev/null || printf 'program=%s\n' "$program"
    done
}

# look_for_cni_files OURS IS_LATE
# containerd loads the first file by name. Multus, put in front of a network that is in service, hands pods on to it.
look_for_cni_files() {
    for file in "${1%/*}"/*; do
        case $file in
            *.conf | *.conflist | *.json) [ -f "$file" ] || continue ;;
            *) continue ;;
        esac
        if [ -e "$1" ] || [ "$2" = false ]; then
            [ "$(printf '%s\n' "$file" "$1" | sort | head -n 1)" != "$1" ] || continue
        fi
        if [ -e "$1" ] && grep -qF -e '"multus' -e "${1##*/}" -- "$file"; then continue; fi
        printf 'cni=%s\n' "$file"
    done
}

# A drop-in hides those of the same name in later directories.
look_for_drop_ins() {
    for unit; do
        seen=/
        for directory in /etc /run /usr/local/lib /usr/lib /lib; do
            for file in "$directory/systemd/system/$unit.d"/*.conf; do
                case $seen in */"${file##*/}"/*) continue ;; esac
                [ -e "$file" ] || continue
                seen=$seen${file##*/}/
                case ${file##*/} in
                    zz-kprov.conf) continue ;;
                    10-kubeadm.conf) [ -s "$file" ] || continue ;;
                    *) grep -Eq '^[[:space:]]*ExecStart[[:space:]]*=' -- "$file" || continue ;;
                esac
                printf 'drop_in=%s\n' "$file"
            done
        done
    done
}

# Whether the module $1, whose option in the kernel's configuration is $2, is there or can be loaded.
# Where nothing tells, it is taken to be.
has_module() {
    [ ! -d "/sys/module/$1" ] || return 0
    case $1 in
        br_netfilter) [ ! -d /proc/sys/net/bridge ] || return 0 ;;
        overlay) ! grep -qw overlay /proc/filesystems || return 0 ;;
    esac
    ! grep -qs "/$1\.ko" "$modules/modules.builtin" || return 0
    case $configuration in *"CONFIG_$2=y"*) return 0 ;; esac

    if [ -e "$modules/modules.dep" ]; then
        file=$(grep -o "^[^:]*/$1\.ko[^:]*" "$modules/modules.dep" | head -n 1)
        [ -n "$file" ] && [ -e "$modules/$file" ] || return 1
        # Hardening guides turn modules off in these ways.
        ! grep -qsx 1 /proc/sys/kernel/modules_disabled || return 1
        ! grep -Eqs "^[[:space:]]*install[[:space:]]+$1[[:space:]]+[^[:space:]]*(true|false)[[:space:]]*\$" \
            /etc/modprobe.d/*.conf /run/modprobe.d/*.conf /lib/modprobe.d/*.conf
    elif [ "$1" = br_netfilter ]; then
        return 1
    elif [ -n "$configuration" ]; then
        # A container's host loads the others when they are first used.
        case $configuration in *"CONFIG_$2=m"*) systemd-detect-virt --quiet --container ;; *) return 1 ;; esac
    fi
}

# Each argument is MODULE=OPTION.
look_for_modules() {
    configuration=$({ gzip -dc /proc/config.gz || cat "/boot/config-$(uname -r)"; } 2>/dev/null | grep '=[ym]$') || :
    for pair; do
        has_module "${pair%=*}" "${pair#*=}" || echo "module=${pair%=*}"
    done
}
