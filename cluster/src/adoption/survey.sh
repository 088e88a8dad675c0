# shellcheck shell=sh
# What `kprov adopt` asks of every host. It changes nothing, and prints key=value lines with each value in base64.

say() {
    printf '%s=' "$1"
    base64 -w 0
    echo
}

main_process() {
    systemctl show --value -p MainPID -- "$1" | grep -vx 0
}

uname -n | say hostname
uname -m | say arch
# With IPVS, every node has each Service's addresses.
ip -4 -o address show | awk '$2 != "kube-ipvs0" { sub("/.*", "", $4); print $4 }' | say addresses

for record in kubeadm/owner services/kubelet.service services/etcd.service; do
    if [ -e "/var/lib/kprov/$record" ]; then echo yes | say managed; fi
done

if process=$(main_process kubelet.service); then say kubelet <"/proc/$process/cmdline"; fi
systemctl show --value -p EnvironmentFiles kubelet.service | say environment_files
if process=$(main_process containerd.service); then
    echo yes | say containerd
    "/proc/$process/exe" config dump 2>/dev/null | sed -En "s/^ *sandbox(_image)? = ['\"](.+)['\"]\$/\\2/p" | head -n 1 | say pause
fi

grep -lsx etcd /proc/[0-9]*/comm | cut -d/ -f3 | while read -r process; do
    unit=$(grep -o '[^/]*\.service$' "/proc/$process/cgroup" | head -n 1)
    [ -n "$unit" ] || continue
    echo "$unit" | say etcd_unit
    systemctl show --value -p EnvironmentFiles -- "$unit" | say environment_files
    say etcd_arguments <"/proc/$process/cmdline"
    say etcd_environment <"/proc/$process/environ"
done

# As the script prepare-node chooses.
if grep -qs '^nameserver 127\.0\.0\.53' /etc/resolv.conf && [ -e /run/systemd/resolve/resolv.conf ]; then
    echo /run/systemd/resolve/resolv.conf
else
    echo /etc/resolv.conf
fi | say resolver

find /usr/libexec/kubernetes/kubelet-plugins/volume/exec -mindepth 1 2>/dev/null | head -n 1 | say volume_plugins
# Kubespray keeps etcd's in the second.
grep -rlsE --exclude-dir=tmp --exclude-dir=manifests 'PRIVATE KEY-----|client-key-data' /etc/kubernetes/ /etc/ssl/etcd/ | say keys
