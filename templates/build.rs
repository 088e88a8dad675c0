fn main() {
    // The built-in modules are embedded.
    println!("cargo::rerun-if-changed=.");
}
