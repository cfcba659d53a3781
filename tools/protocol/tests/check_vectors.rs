// SPDX-License-Identifier: GPL-2.0

//! `check-vectors`, on good and bad files.

// A test under qemu-user cannot start another emulated program.
#![cfg(not(target_arch = "s390x"))]

use std::{fs, path::Path, process::Command};

/// An ACK over IPv4 in a VLAN. Python's `zlib.crc32` gave its ICRC.
const FRAME: &str = "02000000000202000000000181000007080045000030000140004011b6b8c0000201c0000202\
                     c00112b7001c00001100ffff00000011000000051f0000015ac1f5bd";

fn run(path: &Path) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_check-vectors"))
        .arg(path)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text)
}

fn check(name: &str, contents: &str) -> (bool, String) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&path, contents).unwrap();
    run(&path)
}

#[test]
fn tolerates_a_bom_crlf_blank_lines_and_upper_case() {
    let upper = FRAME.to_uppercase();
    let contents = format!("\u{feff}# name\r\n\r\na\t{FRAME}\tnote\r\n \r\nb\t{upper}0000\r\n");
    let (passed, output) = check("good.tsv", &contents);
    assert!(passed && output.starts_with("2 frames verify"), "{output}");
}

#[test]
fn names_the_line_and_the_cause() {
    let damaged = FRAME.replace("c0000201", "c0000209");
    for (line, cause) in [
        (format!("x\t{damaged}"), "x: the ICRC is wrong"),
        (format!("x\t{FRAME}0"), "x: the frame has an odd number"),
        (format!("x\t{}", &FRAME[..100]), "x: the UDP length of 28"),
        (
            format!("x\t{}", &FRAME[..60]),
            "x: the frame has no plain IP",
        ),
        ("x\t00zz".into(), "x: 'z' is not a hex digit"),
        ("x\t".into(), "x: the frame is neither IPv4 nor IPv6"),
        (FRAME.into(), "expected a name, a tab and a frame"),
    ] {
        let (passed, output) = check("bad.tsv", &format!("a\t{FRAME}\n{line}\n"));
        assert!(
            !passed && output.contains(&format!("bad.tsv:2: {cause}")),
            "{output}"
        );
    }
}

#[test]
fn fails_on_an_empty_or_missing_file() {
    let (passed, output) = check("empty.tsv", "# only a comment\n");
    assert!(!passed && output.contains("it holds no frames"), "{output}");
    let (passed, output) = run(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("missing.tsv"));
    assert!(
        !passed && output.contains("missing.tsv: No such file"),
        "{output}"
    );
}
