# shellcheck shell=sh
# Sends traffic from a node's pod network. It needs no image: the C library's resolver is the client.

space=/run/netns/kprov-probe
resolver=/run/kprov-probe.conf

# Two runs of kprov may look at once.
exec 9>/run/kprov-probe.lock
flock 9

cni() {
    : "${plugin:?}" "${config:?}"
    printf %s "$config" | CNI_COMMAND=$1 CNI_CONTAINERID=kprov-probe CNI_NETNS=$space CNI_IFNAME=eth0 \
        CNI_PATH=${plugin%/*} timeout 60 "$plugin" 2>&1 9>&-
}

leave() {
    cni DEL >/dev/null
    ip netns delete kprov-probe 2>/dev/null
    rm -f "$resolver"
}

# Gives a new namespace an address, as the container runtime does for a pod.
join() {
    # A run that was killed may have left its address taken.
    leave
    trap leave EXIT
    trap 'exit 1' HUP INT TERM PIPE
    said=$(ip netns add kprov-probe 2>&1 && cni ADD) || { echo "join $said" && exit; }
    nsenter --net="$space" ip link set lo up
}

# borrow ADDRESS uses the namespace of the pod that has it.
borrow() {
    trap 'rm -f "$resolver"' EXIT
    for space in /run/netns/* /run/containerd/io.containerd.grpc.v1.cri/netns/*; do
        case $(nsenter --net="$space" ip -4 -o address 2>/dev/null) in *" $1/"*) return ;; esac
    done
    echo "join no network namespace has the address $1"
    exit
}

# ask LABEL SERVER OPTIONS TIMES NAME ADDRESS ends the script with the label unless each answer is the address.
# Every query has a port of its own, so a Service picks an endpoint for each anew.
ask() {
    printf 'nameserver %s\noptions timeout:3 attempts:2 %s\n' "$2" "$3" >"$resolver"
    # shellcheck disable=SC2016 # the inner shell expands them
    nsenter --net="$space" unshare --mount sh -c '
        mount --bind "$1" /etc/resolv.conf || exit
        asked=0
        while [ $((asked += 1)) -le "$2" ]; do
            case $(timeout 8 getent -s dns ahostsv4 "$3") in "$4 "*) ;; *) exit 1 ;; esac
        done' sh "$resolver" "$4" "$5" "$6" || { echo "$1" && exit; }
}

# connect LABEL ADDRESS PORT opens a TCP connection. logger is the one client that every host has.
connect() {
    nsenter --net="$space" timeout 8 logger --tcp --server "$2" --port "$3" </dev/null 2>/dev/null || { echo "$1" && exit; }
}
