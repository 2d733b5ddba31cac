//! Link options for the shared library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Idle threads wait inside the library, so it must stay loaded.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
        // llguidance has a C API too, which would clash with a program's own copy.
        println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    }
}
