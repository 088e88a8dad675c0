# shellcheck shell=sh
# The operating system's updates and reboots, for apt, dnf and Flatcar. These functions follow those of lib.sh.
#
# A package is written `NAME FROM TO`, with `-` for a version that there is none of.

work=/var/lib/kprov-maintenance
job=kprov-patch.service
reasons_file=/run/kprov-reboot-reasons
step_file=/run/kprov-step.pid

# Only a reboot replaces the running copies of these.
core_debs='linux-image-[0-9].*|libc6|systemd|dbus|dbus-daemon|dbus-broker|(intel|amd64)-microcode'
core_rpms='kernel kernel-core kernel-rt kernel-uek glibc systemd dbus dbus-broker dbus-daemon linux-firmware microcode_ctl'

has() { command -v "$1" >/dev/null; }

manager() {
    if has update_engine_client; then
        echo flatcar
    elif has apt-get && [ -s /var/lib/dpkg/status ]; then
        echo apt
    elif has dnf; then
        echo dnf
    fi
}

boot_id() { cat /proc/sys/kernel/random/boot_id; }

system_state() { command systemctl is-system-running 2>/dev/null || :; }

# When the first process started, which in a container is later than the kernel.
boot_time() {
    ticks=$(sed 's/.*) //' /proc/1/stat | cut -d ' ' -f 20)
    echo $(($(sed -n 's/^btime //p' /proc/stat) + ticks / 100))
}

# Prints why the host is waiting for a reboot, a reason on each line.
reasons() {
    if [ -e "$reasons_file" ]; then cat "$reasons_file"; fi
    if [ "$(manager)" = flatcar ]; then
        staged=$(flatcar_staged 2>/dev/null) || staged=
        if [ "$staged" = next ]; then echo "a new Flatcar is staged" && return; fi
        if [ -n "$staged" ]; then echo "Flatcar $staged is staged" && return; fi
    fi
    if [ -s /run/reboot-required.pkgs ]; then
        sed 's/$/ was updated/' /run/reboot-required.pkgs
    elif [ -e /run/reboot-required ]; then
        echo "/run/reboot-required exists"
    fi
    booted=$(boot_time)
    newer_kernel
    if [ "$(manager)" = dnf ]; then dnf_reasons; fi
}

# One that was there at the last boot is one that the boot loader passes over, so another reboot would not help.
newer_kernel() {
    newest=$(for image in /boot/vmlinuz-[1-9]*; do
        if [ -e "$image" ] && [ "$(stat -L -c %Z "$image")" -gt "$booted" ]; then echo "${image#/boot/vmlinuz-}"; fi
    done | { cat && uname -r; } | sort -V | tail -n 1)
    [ "$newest" = "$(uname -r)" ] || echo "kernel $newest is installed"
}

# Prints the reasons for a reboot that installing the packages on standard input gives.
foreseen_reasons() {
    core=$core_debs suffix=':.*'
    if [ "$(manager)" = dnf ]; then core=$(echo "$core_rpms" | tr ' ' '|') suffix='\.[^.]*$'; fi
    awk '$3 != "-" { print $1 }' | sed "s/$suffix//" | grep -Ex "$core" | sed 's/$/ is updated/'
}

# examine [updates] prints the host's condition. It changes nothing but the package manager's cache.
examine() {
    echo "boot=$(boot_id)"
    if [ "$(system_state)" = stopping ]; then echo "busy=it is shutting down" && return; fi
    if job_runs; then echo "busy=it is still installing updates" && return; fi
    if step_runs; then echo "busy=it is still running a step of an earlier run" && return; fi
    reasons | sed 's/^/reason=/'
    [ $# -gt 0 ] || return 0
    kind=$(manager)
    [ -n "$kind" ] || fail "it has none of apt, dnf and Flatcar's update_engine, so kprov cannot update it"
    make_scratch
    "${kind}_updates" >"$scratch/packages"
    sed 's/^/package=/' "$scratch/packages"
    foreseen_reasons <"$scratch/packages" | sed 's/^/reason=/'
    sed 's/^/held=/' "$scratch/held"
}

# One of the user's steps, whose shell leaves its ID there.
step_runs() {
    [ -s "$step_file" ] && grep -qsF eval "/proc/$(cat "$step_file")/cmdline"
}

make_scratch() {
    scratch=$(mktemp -d /var/tmp/kprov-updates.XXXXXX)
    trap 'rm -rf -- "$scratch"' EXIT
    trap 'exit 1' HUP INT TERM PIPE
    # apt downloads as a user of its own.
    chmod 755 "$scratch"
    : >"$scratch/held"
    # shellcheck disable=SC1091 # A cluster's node_config writes it.
    if [ -r /etc/kubernetes/proxy.env ]; then set -a && . /etc/kubernetes/proxy.env && set +a; fi
}

# Shows a command's output only if it fails.
quietly() {
    "$@" >"$scratch/said" 2>&1 || fail "$(tail -n 15 "$scratch/said")"
}

# Fails if the packages on standard input are not all in the plan.
keep_to_plan() {
    extra=$(awk 'NR == FNR { planned[$1 " " $3]; next }
        !(($1 " " $3) in planned) { print ($3 == "-" ? "remove " $1 : "install " $1 " " $3) }' "$work/packages" -)
    [ -z "$extra" ] || fail "the updates would now also $(echo "$extra" | paste -s -d , - | sed 's/,/, /g'), which the plan did not show"
}

# With lists of its own, apt needs no lock that a timer may hold, and a plan leaves the system's lists alone.
apt_get() {
    apt-get -q -o "Dir::State::lists=$scratch/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= "$@" </dev/null
}

apt_refresh() {
    mkdir -p "$scratch/lists/partial"
    find /var/lib/apt/lists -maxdepth 1 -type f ! -name lock -exec cp -p -t "$scratch/lists" {} + 2>/dev/null || :
    # By default a repository that is out of reach is only a warning, and would pass for one with no updates.
    quietly apt_get -o APT::Update::Error-Mode=any update
    if grep -q '^Err:' "$scratch/said"; then fail "$(tail -n 15 "$scratch/said")"; fi
}

# Prints the packages of the simulation that has just run. One that is only configured was left half installed.
apt_simulated() {
    awk '$1 == "Inst" || $1 == "Conf" {
            from = $3 ~ /^\[/ ? $3 : "-"; to = $3 ~ /^\[/ ? $4 : $3
            gsub(/[][]/, "", from); sub(/^\(/, "", to)
            if (!($2 in seen)) print $2, ($1 == "Conf" ? to : from), to
            seen[$2]
        }
        $1 == "Remv" || $1 == "Purg" { gsub(/[][]/, "", $3); print $2, $3, "-" }' "$scratch/said"
}

apt_updates() {
    apt_refresh
    quietly apt_get --simulate --with-new-pkgs upgrade
    awk '/^[^ ]/ { kept = /have been kept back/; next } kept { for (i = 1; i <= NF; i++) print $i }' "$scratch/said" >"$scratch/held"
    apt_simulated
}

# apt_has NAME FROM TO succeeds if the update is in place, as does dnf_has.
apt_has() { dpkg --compare-versions "$(dpkg-query -W -f '${Version}\n' "$1" 2>/dev/null | head -n 1)" ge "$3"; }

apt_install() {
    # needrestart would restart this very job. Edited configuration files stay as they are.
    export DEBIAN_FRONTEND=noninteractive APT_LISTCHANGES_FRONTEND=none NEEDRESTART_SUSPEND=1 UCF_FORCE_CONFFOLD=1
    deadline=$(($(date +%s) + $1))
    while [ -n "$(ls -A /var/lib/dpkg/updates)" ] && ! dpkg --force-confdef --force-confold --configure -a </dev/null; do
        [ "$(date +%s)" -lt "$deadline" ] || fail "dpkg cannot finish the installation that it has begun"
        sleep 2
    done
    apt_refresh
    patience=$1
    set --
    while read -r name _ to; do
        now=$(dpkg-query -W -f '${Version}\n' "$name" 2>/dev/null | head -n 1)
        dpkg --compare-versions "$now" gt "$to" || set -- "$@" "$name=$to"
    done <"$work/packages"
    [ $# -gt 0 ] || return 0
    apt-mark showmanual >"$scratch/manual"
    set -- --no-remove --no-install-recommends install "$@"
    quietly apt_get --simulate "$@"
    apt_simulated | keep_to_plan
    outcome=0
    apt_get -y -o "DPkg::Lock::Timeout=$patience" -o DPkg::Options::=--force-confdef -o DPkg::Options::=--force-confold "$@" || outcome=$?
    # Naming a package marks it as wanted, which would keep old kernels from ever being removed.
    apt-mark showmanual | awk 'FILENAME == ARGV[1] { planned[$1]; next } FILENAME == ARGV[2] { delete planned[$1]; next }
        $1 in planned' "$work/packages" "$scratch/manual" - | xargs -r apt-mark auto >/dev/null
    return "$outcome"
}

dnf_reasons() {
    if has needs-restarting && needs-restarting -r 2>/dev/null | grep -q '^Reboot is required'; then
        echo "needs-restarting asks for it"
        return
    fi
    # shellcheck disable=SC2086 # It is a list of names.
    rpm -q --qf '%{INSTALLTIME} %{NAME}\n' $core_rpms | awk -v booted="$booted" '$1 + 0 > booted { print $2 " was updated" }'
}

# Prints the packages of the transaction that dnf would run for these arguments. Declining one counts as a failure.
dnf_simulated() {
    dnf --assumeno --color=never '--setopt=*.skip_if_unavailable=False' "$@" >"$scratch/said" 2>&1 </dev/null ||
        grep -q '^Transaction Summary' "$scratch/said" || fail "$(tail -n 15 "$scratch/said")"
    # A row that is too long for its columns goes on in the next line.
    awk '/^[^ ]/ { section = $1; row = ""; next }
        section !~ /^(Installing|Upgrading|Reinstalling|Downgrading|Removing)/ { next }
        $1 == "replacing" {
            old = NF > 3 ? $2 "." $3 : $2; version = NF > 3 ? $4 : $3; sub(/^0:/, "", version)
            if (old != word[1] "." word[2]) print "Removing", old, version
            next
        }
        { row = row " " $0 }
        split(row, word, " ") >= 5 { sub(/^0:/, "", word[3]); print section, word[1] "." word[2], word[3]; row = "" }' "$scratch/said" |
        while read -r section name version; do
            case $section in
                Removing*) echo "$name $version -" ;;
                *) echo "$name $(rpm_version "$name") $version" ;;
            esac
        done
}

rpm_version() {
    installed=$(rpm -q --qf '%|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\n' "$1") || installed=-
    echo "$installed" | sort -V | tail -n 1
}

# node_config lists the packages that it gives a version.
dnf_updates() {
    pinned=$(grep -sv '^#' /var/lib/kprov/pinned-packages | paste -s -d , -)
    dnf_simulated --refresh ${pinned:+"--exclude=$pinned"} upgrade
}

dnf_install() {
    set --
    # Packages that are new come along as dependencies, and so dnf records them.
    while read -r name from to; do
        if [ "$from" != - ] && [ "$to" != - ]; then set -- "$@" "${name%.*}-$to.${name##*.}"; fi
    done <"$work/packages"
    while read -r name from to; do
        if [ "$from" = - ] && [ "$(rpm_version "$name")" = - ]; then echo "${name%.*}-$to.${name##*.}"; fi
    done <"$work/packages" >"$scratch/new"
    if [ $# -gt 0 ]; then dnf_run upgrade "$@"; fi
    # What is left takes the place of a package with another name.
    set --
    while read -r new; do rpm -q --quiet "$new" || set -- "$@" "$new"; done <"$scratch/new"
    if [ $# -gt 0 ]; then dnf_run install "$@"; fi
    # dnf passes over a version that has left its repository.
    left=$(while read -r name from to; do
        [ "$to" = - ] || dnf_has "$name" "$from" || echo "$name $to"
    done <"$work/packages" | paste -s -d , -)
    [ -z "$left" ] || fail "the repositories no longer have $left"
}

dnf_has() { [ "$(rpm_version "$1")" != "$2" ]; }

dnf_run() {
    dnf_simulated "$@" >"$scratch/transaction"
    keep_to_plan <"$scratch/transaction"
    dnf -y --setopt=metadata_expire=-1 '--setopt=*.metadata_expire=-1' "$@" </dev/null
}

flatcar_version() { sed -n 's/^VERSION_ID=//p' /etc/os-release | tr -d '"'; }

# Prints the version that the next boot starts, if update_engine has staged one. After a restart of its own it no
# longer knows which, and that is `next`.
flatcar_staged() {
    engine=$(timeout 20 update_engine_client -status) || return
    case $engine in *CURRENT_OP=UPDATE_STATUS_UPDATED_NEED_REBOOT*) echo "$engine" | sed -n 's/^NEW_VERSION=[0.]*$/next/p; s/^NEW_VERSION=//p' ;; esac
}

flatcar_updates() {
    staged=$(flatcar_staged 2>/dev/null) || fail "update_engine does not answer; start update-engine.service, which downloads Flatcar's updates"
    if [ -n "$staged" ]; then echo "Flatcar $(flatcar_version) $staged"; fi
}

# update_engine has done the work.
flatcar_install() {
    staged=$(flatcar_staged)
    echo "Flatcar - ${staged:-$(flatcar_version)}" | keep_to_plan
}

flatcar_has() { false; }

# Flatcar falls back to its old release if the new one does not boot.
confirm_release() {
    [ -e "$work/packages" ] && read -r name from to <"$work/packages" && [ "$name" = Flatcar ] || return 0
    [ "$(cat "$work/boot")" != "$(boot_id)" ] || return 0
    running=$(flatcar_version)
    if [ "$to" = next ]; then [ "$running" != "$from" ]; else [ "$running" = "$to" ]; fi ||
        fail "it came back with Flatcar $running, so $(echo "$to" | sed 's/^next$/the new release/') did not boot"
}

# What the job runs, with the seconds that it may wait for a lock. What it has installed needs its reboot even if it fails.
install_packages() {
    make_scratch
    kind=$(manager)
    set +e
    (
        set -e
        "${kind}_install" "$1"
    )
    outcome=$?
    while read -r name from to; do
        if "${kind}_has" "$name" "$from" "$to"; then echo "$name $from $to"; fi
    done <"$work/packages" | foreseen_reasons | sed 's/ is updated$/ was updated/' >>"$reasons_file"
    return "$outcome"
}

# systemd may be restarting for its own update, and say nothing.
job_runs() {
    [ -e "$work/token" ] && [ ! -e "$work/status" ] || return 1
    case $(command systemctl show --value -p ActiveState "$job" 2>/dev/null) in inactive | failed) return 1 ;; esac
}

# start_job TOKEN SCRIPT PACKAGES starts the installation, once for each token. It is systemd's child, so it outlives
# the connection, sshd and kprov.
start_job() {
    if job_runs || [ "$(cat "$work/token" 2>/dev/null)" = "$1" ]; then return; fi
    (umask 077 && mkdir -p "$work")
    rm -f "$work/status"
    printf '%s\n' "$2" >"$work/job"
    printf '%s\n' "$3" >"$work/packages"
    boot_id >"$work/boot"
    : >"$work/log"
    echo "$1" >"$work/token"
    trap '' HUP PIPE
    systemd-run --quiet --collect --unit "$job" --description "kprov patch" --property KillMode=process \
        /bin/sh -c "sh $work/job >$work/log 2>&1; echo \$\$? >$work/ended; mv $work/ended $work/status" >>"$work/log" 2>&1 ||
        echo 1 >"$work/status"
}

# Prints the end of the log of an installation that failed.
failed_job() {
    if [ -e "$work/token" ] && [ "$(cat "$work/status" 2>/dev/null)" != 0 ]; then
        tr '\r' '\n' <"$work/log" | grep . | tail -n 3
    fi
}

report_job() {
    if job_runs || [ "$(cat "$work/token")" != "$1" ]; then
        echo "running=$(tr '\r' '\n' <"$work/log" | grep . | tail -n 1)"
        return
    fi
    echo "status=$(cat "$work/status" 2>/dev/null || echo none)"
    tr '\r' '\n' <"$work/log" | grep . | tail -n 20 | sed 's/^/log=/'
}
