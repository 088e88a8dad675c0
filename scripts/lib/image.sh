# shellcheck shell=bash
# Builds the node image. Running machines use their image as a layer of their disk, so an image is
# named by what went into it and never changes; lab/image is a link to the current one.
: "${repo:?}" "${cache:?}" "${work:?}"

suite=bookworm
coredns_version=1.8.4
packages=(
    systemd systemd-sysv dbus openssh-server sudo procps curl ca-certificates
    iproute2 iptables nftables conntrack ethtool socat
    containerd runc containernetworking-plugins busybox-static catatonit
    bind9 bind9-dnsutils haproxy
)
base=$cache/lab/base-$(echo "$suite ${packages[*]} $(declare -f bootstrap_debian)" | sha256sum | cut -c1-12)

# The slow part: Debian, and Ignition without the initramfs tools that its package depends on.
prepare_base() {
    local root=$work/base
    [ ! -d "$base" ] || return 0
    say "Installing Debian $suite for the nodes (about two minutes)"
    mkdir -p "$root/etc/dpkg/dpkg.cfg.d"
    printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/man/*' 'path-exclude=/usr/share/locale/*' \
        >"$root/etc/dpkg/dpkg.cfg.d/kprov"
    bootstrap_debian "$suite" "$root" --variant=minbase --include="$(IFS=, && echo "${packages[*]}")"
    rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*_*
    unpack_debs "$suite" "$work/ignition" ignition
    install -m 755 "$work/ignition/usr/lib/dracut/modules.d/30ignition/ignition" \
        "$work/ignition/usr/bin/ignition-validate" "$root/usr/bin"
    mv "$root" "$base"
}

prepare_image() {
    local name root=$work/image
    name=image-$(cd "$repo/scripts" && find node lib/image.sh lib/oci.sh -type f | LC_ALL=C sort |
        xargs sha256sum | sha256sum | cut -c1-12)
    if [ ! -d "$cache/lab/$name" ]; then
        prepare_base
        prepare_coredns "$coredns_version"
        say "Assembling the node image"
        cp -a --reflink=auto "$base" "$root"
        configure_node "$root"
        add_container_images "$root"
        sync -f "$root"
        mv "$root" "$cache/lab/$name"
    fi
    ln -s "$name" "$work/link"
    mv -T "$work/link" "$cache/lab/image"
}

configure_node() {
    local root=$1 plugin
    tar -c -C "$repo/scripts/node" --owner=0 --group=0 --mode=u=rwX,go=rX . | tar -x -C "$root" --no-overwrite-dir
    chmod 440 "$root/etc/sudoers.d/core"
    chroot "$root" useradd --uid 500 --key UID_MIN=500 --create-home --shell /bin/bash --password '*' \
        --groups sudo,systemd-journal core

    mkdir -p "$root"/{opt/bin,opt/cni/bin,etc/cni/net.d,var/lib/kubelet,var/lib/containerd}
    for plugin in "$root"/usr/lib/cni/*; do
        ln -s "${plugin#"$root"}" "$root/opt/cni/bin"
    done

    # These would change the host's kernel, or wait for a terminal.
    quietly chroot "$root" systemctl preset-all
    quietly chroot "$root" systemctl mask systemd-{sysctl,binfmt,modules-load,firstboot,pstore,random-seed}.service \
        systemd-journald-audit.socket {getty@,console-getty,getty-static}.service \
        {sys-kernel-{config,debug,tracing},sys-fs-fuse-connections,dev-hugepages}.mount \
        proc-sys-fs-binfmt_misc.automount

    # Each machine makes its own identity. With no machine ID, systemd applies Ignition's presets.
    rm -f "$root"/etc/{hostname,resolv.conf,ssh/ssh_host_*,bind/rndc.key} "$root/var/lib/dbus/machine-id"
    echo uninitialized >"$root/etc/machine-id"
    touch "$root/etc/resolv.conf"
}

add_container_images() {
    local root=$1 out=$1/usr/share/kprov/images files=$work/files applet
    mkdir -p "$out" "$files"/busybox/{etc,tmp}

    add_program "$root/usr/bin/catatonit" "$files/pause" /pause
    oci_archive localhost/pause:lab "$files/pause" '{"Entrypoint":["/pause","-P"],"User":"65535:65535"}' "$out/pause.tar"

    add_program "$root/bin/busybox" "$files/busybox" /bin/busybox
    for applet in $("$root/bin/busybox" --list); do
        [ "$applet" = busybox ] || ln -s busybox "$files/busybox/bin/$applet"
    done
    chmod 1777 "$files/busybox/tmp"
    echo 'root:x:0:0::/:/bin/sh' >"$files/busybox/etc/passwd"
    oci_archive localhost/busybox:lab "$files/busybox" '{"Cmd":["sh"],"Env":["PATH=/bin"]}' "$out/busybox.tar"

    add_program "$(binary coredns "$coredns_version")" "$files/coredns" /coredns
    oci_archive localhost/coredns:lab "$files/coredns" '{"Entrypoint":["/coredns"]}' "$out/coredns.tar"
}
