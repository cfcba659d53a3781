// SPDX-License-Identifier: GPL-2.0

//! Makes the bindings, from the private headers of the rdma-core that was built in `RDMA_CORE`.

#![forbid(unsafe_code)]

use std::{env, fs, path::PathBuf, process::Command};

const OF_RDMA_CORE: &str = "(ibv|verbs|uverbs|ib_uverbs|IBV|VERBS|UVERBS|IB_USER_VERBS)_.*\
    |_verbs_init_and_alloc_context|rdma_driver_id|PACKAGE_VERSION";
const OF_LIBC: &str =
    "free|pthread_self|mmap|munmap|write|dladdr|dlopen|clock_gettime|__errno_location\
    |E[A-Z]+|(PROT|MAP|RTLD|CLOCK)_.*";

/// The calls that gained an argument after rdma-core 56: a `cfg`, the call and the argument.
const LATER_ARGUMENTS: [(&str, &str, &str); 2] = [
    ("context_takes_files", "ibv_cmd_get_context", "fd_arr"),
    ("cq_takes_attributes", "ibv_cmd_create_cq_ex", "prov_attr"),
];

fn main() {
    let tree =
        PathBuf::from(env::var_os("RDMA_CORE").unwrap_or("/opt/rust_rxe/rdma-core/build".into()));
    let include = tree.join("include");
    println!("cargo::rerun-if-env-changed=RDMA_CORE");
    println!("cargo::rerun-if-changed=bindings.h");
    println!("cargo::rerun-if-changed={}/config.h", include.display());
    if !include.join("infiniband/driver.h").exists() {
        println!(
            "cargo::error={} is not a build folder of rdma-core",
            tree.display()
        );
        return;
    }

    let output = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("bindings.rs");
    let status = Command::new("bindgen")
        .args([
            "bindings.h",
            "--no-doc-comments",
            "--no-prepend-enum-name",
            "--no-derive-debug",
        ])
        .args([
            "--with-derive-default",
            "--generate-cstr",
            "--formatter=none",
        ])
        .args([
            "--allowlist-item",
            OF_RDMA_CORE,
            "--allowlist-item",
            OF_LIBC,
            "--output",
        ])
        .arg(&output)
        .args(["--", "-target", &env::var("TARGET").unwrap(), "-I"])
        .arg(include)
        .status();
    assert!(
        status.expect("bindgen is needed").success(),
        "bindgen failed"
    );

    let mut bindings = fs::read_to_string(&output).unwrap();
    for (name, call, argument) in LATER_ARGUMENTS {
        println!("cargo::rustc-check-cfg=cfg({name})");
        let declaration = between(&bindings, &format!("fn {call} "), ';');
        if declaration.contains(argument) {
            println!("cargo::rustc-cfg={name}");
        }
    }
    // This call's name ends with the version of the private interface.
    let version = between(&bindings, "fn verbs_register_driver_", ' ').to_owned();
    bindings += &format!("pub use verbs_register_driver_{version} as verbs_register_driver;");
    fs::write(output, bindings).unwrap();

    println!("cargo::rustc-link-search={}/lib", tree.display());
    println!("cargo::rustc-link-lib=dylib:+verbatim=libibverbs.so.1");
    // The headers declare calls that the library does not export. With one of those, libibverbs
    // would only warn, and use the stock provider.
    println!("cargo::rustc-link-arg=-Wl,-z,defs");
}

fn between<'a>(text: &'a str, start: &str, end: char) -> &'a str {
    let rest = text
        .split_once(start)
        .unwrap_or_else(|| panic!("the headers lack `{start}`"))
        .1;
    rest.split(end).next().unwrap_or(rest)
}
