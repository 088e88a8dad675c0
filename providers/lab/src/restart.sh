#!/bin/sh
# Stands in for a lab machine's firmware. It waits on the host for the machine to end, and starts it again if it ended
# for a reboot. A machine has no right to reboot the kernel: all that it can do is leave a mark on its own disk.
#
# usage, in the machine's directory: restart.sh CONTAINER PID MARK OVERLAY LINK MAC BRIDGE
set -eu
name=$1 pid=$2 mark=$3 overlay=$4 link=$5 mac=$6 bridge=$7

first_process() {
    runc --root runc state "$name" | sed -n 's/^ *"pid": \([0-9]*\),$/\1/p'
}

while :; do
    # A process that has ended has no root, even if nobody has reaped it.
    while [ -e "/proc/$pid/root" ]; do sleep 0.5; done

    # kprov takes this lock to stop or start the machine. If it has been first, runc's record is gone or another's.
    exec 9<.
    flock 9
    [ -e "$mark" ] && grep -Eq "\"init_process_pid\": ?$pid," "runc/$name/state.json" || exit 0
    rm -f "$mark"
    runc --root runc delete --force "$name"
    ip link delete "$link" 2>/dev/null || :
    unshare --mount sh -ec "$overlay; exec runc --root runc create \"\$0\"" "$name" 9<&-
    pid=$(first_process)
    ip link add "$link" type veth peer name eth0 address "$mac" netns "$pid"
    ip link set "$link" master "$bridge" up
    runc --root runc start "$name"
    exec 9<&-
done
