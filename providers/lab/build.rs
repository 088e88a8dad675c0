fn main() {
    // Its files are embedded, and one may be added.
    println!("cargo::rerun-if-changed=../../scripts/node");
}
