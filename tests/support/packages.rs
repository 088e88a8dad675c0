//! A real apt repository with one small package.

use super::Project;

/// It makes the user `widget`, and has the program `/usr/bin/widget`.
pub const WIDGET: &str = "kprov-test-widget";

impl Project {
    /// Writes a flat repository with [`WIDGET`] to the folder `repository`.
    pub fn make_repository(&self) {
        let control =
            format!("Package: {WIDGET}\nVersion: 1.0\nArchitecture: all\nMaintainer: kprov\nDescription: A test\n");
        self.write("widget/DEBIAN/control", control);
        self.write("widget/DEBIAN/postinst", "#!/bin/sh\nid widget || useradd --system widget\n");
        self.write("widget/usr/bin/widget", "#!/bin/sh\necho a widget\n");
        self.write("widget/usr/share/widget", "the package's\n");
        self.shell(
            r#"chmod -R 755 widget; mkdir -p repository; dpkg-deb --root-owner-group --build widget repository/widget.deb
            cd repository; dpkg-deb --field widget.deb >Packages
            printf 'Filename: ./widget.deb\nSize: %s\nSHA256: %s\n' \
                "$(stat -c %s widget.deb)" "$(sha256sum <widget.deb | cut -c -64)" >>Packages"#,
        );
    }
}
