//! Generates the C header into `OUT_DIR`. `make header` copies it to `include/spile.h`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "ffi")]
    generate_header();
}

#[cfg(feature = "ffi")]
fn generate_header() {
    println!("cargo::rerun-if-changed=src/ffi");
    let out_dir = std::env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let config = cbindgen::Config {
        language: cbindgen::Language::C,
        header: Some(include_str!("src/ffi/preamble.h").trim_end().to_owned()),
        include_guard: Some("SPILE_H".to_owned()),
        no_includes: true,
        sys_includes: ["stdbool.h", "stddef.h", "stdint.h"]
            .map(String::from)
            .into(),
        cpp_compat: true,
        usize_is_size_t: true,
        documentation_style: cbindgen::DocumentationStyle::C99,
        export: cbindgen::ExportConfig {
            // Calls take it as bytes, so no signature names it.
            include: vec!["spile_packed_operation".to_owned()],
            ..Default::default()
        },
        ..Default::default()
    };
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/ffi/mod.rs")
        .generate()
        .expect("cbindgen reads src/ffi")
        .write_to_file(format!("{out_dir}/spile.h"));
}
