#!/bin/sh
# Takes a node over from kubeadm, and puts it back. Each verb is safe to repeat.
#
# usage: takeover put-back [anyway]
#        takeover keep OWNER
#        takeover stop-pod PROGRAM MANIFEST LOGS
#        takeover stop-unit PROGRAM UNIT
set -eu
aside=/var/lib/kprov/kubeadm
undone=/var/lib/kprov/put-back
units=/etc/systemd/system
programs='kubelet kube-scheduler kube-controller-manager kube-apiserver etcd'

die() {
    printf '%s\n' "$*" >&2
    exit 1
}

# Copies a file or a tree to its own path under $aside/files, and lists it for put_back.
set_aside() {
    [ -e "$1" ] || [ -L "$1" ] || return 0
    above=$(readlink -f -- "${1%/*}/")
    mkdir -p -- "$aside/files$above"
    cp -a -- "$1" "$aside/files$above/"
    printf '%s\n' "$above/${1##*/}" >>"$aside/list"
}

keep() {
    if [ -e "$aside/owner" ]; then
        [ "$(cat "$aside/owner")" = "$1" ] || die "another adoption of this cluster has taken the node over; use its state"
    else
        # The owner is written last, so a copy without one is not whole.
        rm -rf "$aside/files" "$aside/list"
        for path in /etc/kubernetes/*; do
            # kubeadm's upgrades leave copies of etcd's data there.
            [ "$path" = /etc/kubernetes/tmp ] || set_aside "$path"
        done
        if [ -L /etc/kubernetes/pki ]; then set_aside "$(readlink -f /etc/kubernetes/pki)"; fi
        for program in $programs; do
            set_aside "$units/$program.service"
            set_aside "$units/$program.service.d"
        done
        stat -L -c %u:%g /var/lib/etcd >"$aside/etcd-owner" 2>/dev/null || rm "$aside/etcd-owner"
        sync -f "$aside"
        echo "$1" >"$aside/owner"
        sync -f "$aside"
    fi
    # etcd's unit finds its keys through /proc/1/root, which an absolute link leads out of.
    if [ -L /etc/kubernetes/pki ]; then
        ln -sfnr "$(readlink -f /etc/kubernetes/pki)" /etc/kubernetes/.pki
        mv -T /etc/kubernetes/.pki /etc/kubernetes/pki
    fi
    rm -f "$undone/files"
}

# handed_over PROGRAM FILE...: kubeadm's files fit the cluster only while these versions and keys stay.
handed_over() {
    program=$1
    shift
    sha256sum "$@" >"$aside/$program.sha256"
    rm -f "$undone/$program"
}

retire() {
    if systemctl is-enabled --quiet -- "$1" 2>/dev/null || systemctl is-active --quiet -- "$1"; then
        grep -qsxF -- "$1" "$aside/units" || echo "$1" >>"$aside/units"
        systemctl disable --quiet -- "$1"
        systemctl stop -- "$1"
    fi
}

# The processes of the pods whose UIDs are in $uids, the sandbox's included.
pod_processes() {
    [ -z "$uids" ] || grep -lsE "pod($uids)" /proc/[0-9]*/cgroup | cut -d/ -f3
}

signal() {
    for process in $(pod_processes); do
        [ -n "${2-}" ] && ! grep -qsxF -- "$2" "/proc/$process/comm" || kill -s "$1" "$process" 2>/dev/null || :
    done
}

stop_pod() {
    program=$1 manifest=$2
    uids=$(for logs in "$3"_*; do [ ! -d "$logs" ] || echo "${logs##*_}"; done | paste -sd'|')
    if [ -e "$manifest" ]; then
        [ -n "$uids" ] || die "cannot tell which pod $manifest runs, as there is no $3_*"
        [ -e "$aside/files$manifest" ] || set_aside "$manifest"
    fi
    # It would renew kubeadm's certificates over kprov's.
    retire k8s-certs-renew.timer
    rm -f -- "$manifest"

    # The kubelet stops the pod, unless it is down itself.
    ticks=0
    systemctl is-active --quiet kubelet.service || ticks=300
    while [ -n "$(pod_processes)" ]; do
        # With its port closed it would wait for its watches, which belong with the next server.
        if [ "$program" = kube-apiserver ] && [ "$ticks" -ge 30 ]; then signal KILL kube-apiserver; fi
        if [ "$ticks" = 300 ]; then signal TERM; fi
        if [ "$ticks" -ge 500 ]; then signal KILL; fi
        ticks=$((ticks + 1))
        sleep 0.1
    done
}

# A drop-in that a package brings would come back with its next upgrade. An empty one of its name hides it for good.
stop_unit() {
    program=$1
    retire "$2"
    for file in $(systemctl show --value -p DropInPaths -- "$program.service"); do
        case $file in */"$program.service.d"/*) ;; *) continue ;; esac
        if [ "$program" = etcd ] || [ "${file##*/}" = 10-kubeadm.conf ] || grep -Eqs '^[[:space:]]*ExecStart[[:space:]]*=' "$file"; then
            mkdir -p "$units/$program.service.d"
            rm -f "$units/$program.service.d/${file##*/}"
            : >"$units/$program.service.d/${file##*/}"
        fi
    done
    systemctl daemon-reload
    # Without these, a kubeadm that is run by mistake signs nothing.
    if [ "$program" = kubelet ]; then (cd /etc/kubernetes/pki && rm -f ca.key front-proxy-ca.key etcd/ca.key); fi
}

put_back() {
    [ "$(id -u)" = 0 ] || die "run this as root"
    [ -e "$aside/owner" ] || die "kprov has not begun to take this node over, or it has been put back already"
    for record in "$aside"/*.sha256; do
        if [ "${1-}" = anyway ] || [ ! -e "$record" ] || sha256sum --quiet -c "$record" >&2; then continue; fi
        die "The cluster has been upgraded or its keys rotated since the takeover, so kubeadm's files may no longer fit it. Nothing was changed. To put them back all the same, add the word: anyway"
    done
    rm -f "$aside"/*.sha256
    mkdir -p "$undone"
    for step in files $programs; do : >"$undone/$step"; done

    if systemctl is-active --quiet kubelet.service && [ ! -d /var/lib/kprov/services/kubelet.service ]; then
        retire kubelet.service
    fi
    for program in $programs; do
        if [ -d "/var/lib/kprov/services/$program.service" ]; then
            systemctl disable --quiet "$program.service" || :
            systemctl stop "$program.service" || ! systemctl is-active --quiet "$program.service"
        fi
        rm -rf "$units/$program.service" "$units/$program.service.d" "/var/lib/kprov/services/$program.service"
    done
    # Over what is there, since pods that still run have those directories mounted.
    while IFS= read -r path; do cp -a --remove-destination -- "$aside/files$path" "${path%/*}/"; done <"$aside/list"
    if [ -e "$aside/etcd-owner" ]; then chown -Rh "$(cat "$aside/etcd-owner")" /var/lib/etcd/.; fi
    sync
    systemctl daemon-reload
    [ ! -e "$aside/units" ] || while read -r unit; do
        systemctl enable --quiet -- "$unit"
        systemctl start --no-block -- "$unit"
    done <"$aside/units"
    rm -rf "$aside"
    echo "This node is kubeadm's again. The next kprov apply takes it over once more."
}

case ${1-} in
put-back) put_back "${2-}" ;;
keep) keep "$2" ;;
stop-pod) stop_pod "$2" "$3" "$4" ;;
stop-unit) stop_unit "$2" "$3" ;;
*) die "usage: $0 put-back [anyway]" ;;
esac
cd /etc/kubernetes
case $1:${2-} in
stop-*:etcd) handed_over "$2" /opt/kprov/bin/etcd "$PWD/pki/etcd/ca.crt" ;;
stop-*:kube-apiserver) handed_over "$2" "$PWD/encryption.yaml" "$PWD/pki/sa.pub" "$PWD/pki/front-proxy-ca.crt" ;;
stop-*) handed_over "$2" "/opt/kprov/bin/$2" "$PWD/pki/ca.crt" ;;
esac
