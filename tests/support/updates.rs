//! Boots, and an apt repository on a lab machine's own disk.

use super::Lab;

/// Builds `$name` at `$version` from what `$contents` puts in the folder, and lists it in the repository.
const PUBLISH: &str = r#"
mkdir -p /srv/updates /etc/apt/sources.list.d; cd "$(mktemp -d)"; chmod 755 .; mkdir DEBIAN
printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: Test <test@lab.test>\nDescription: test\n' "$name" "$version" >DEBIAN/control
contents
[ ! -e DEBIAN/postinst ] || chmod 755 DEBIAN/postinst
deb=${name}_$version.deb
dpkg-deb --build . "/srv/updates/$deb"
cd /srv/updates
{ dpkg-deb --field "$deb"; printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$deb" "$(stat -c %s "$deb")" "$(sha256sum <"$deb" | cut -c1-64)"; } >>Packages
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] copy:/srv/updates ./' >/etc/apt/sources.list
"#;

impl Lab {
    #[track_caller]
    pub fn boot_id(&self, machine: &str) -> String {
        self.on(machine, "cat /proc/sys/kernel/random/boot_id").ok().stdout
    }

    /// Adds a package to the machine's only repository. `contents` is a script that runs in the package's root.
    #[track_caller]
    pub fn publish(&self, machine: &str, name: &str, version: &str, contents: &str) {
        self.on(machine, &format!("name={name} version={version}\ncontents() {{ :\n{contents}\n}}\n{PUBLISH}")).ok();
    }

    /// Publishes version 1 of a package, and installs it.
    #[track_caller]
    pub fn install_first_version(&self, machine: &str, name: &str, contents: &str) {
        self.publish(machine, name, "1", contents);
        self.on(machine, &format!("dpkg --install /srv/updates/{name}_1.deb")).ok();
    }

    #[track_caller]
    pub fn installed_version(&self, machine: &str, name: &str) -> String {
        self.on(machine, &format!("dpkg-query -W -f '${{Version}} ${{db:Status-Status}}' {name}")).ok().stdout
    }
}

/// Contents for [`Lab::publish`]: a script that runs as the package is configured.
pub fn postinst(script: &str) -> String {
    format!("cat >DEBIAN/postinst <<'END'\n#!/bin/sh -e\n{script}\nEND")
}
