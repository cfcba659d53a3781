// SPDX-License-Identifier: GPL-2.0

//! The grammar of fault rules, through the command that `make run` uses.

use std::io::Write;
use std::process::{Command, Stdio};

/// What it prints, or its complaint.
fn check(text: impl AsRef<[u8]>) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_check-faults"));
    command.args(["rxe0", "rxe1"]).stdin(Stdio::piped());
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(text.as_ref())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) if output.stdout.is_empty() => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!(
            "{output:?} for {:?}",
            text.as_ref().escape_ascii().to_string()
        ),
    }
}

const GOOD: [&str; 12] = [
    "drop",
    "DROP Tx QP=0x11 opcode=write,rdma_read NTH=3-5",
    "duplicate rx opcode=0x0a every=2",
    "corrupt share=0.0001% seed=18446744073709551615",
    "delay 1.5s\tnth=100-",
    "delay 3600s share=100%",
    "rnr qp=1",
    "fail request status=IBV_WC_RETRY_EXC_ERR opcode=local",
    "fail ibv_reg_mr errno=-ENOMEM nth=2",
    "fail modify_qp qp=17 errno=133",
    "raise IBV_EVENT_SRQ_ERR opcode=recv nth=9",
    "raise PORT_ERR for=500us",
];

#[test]
fn a_rule_is_for_every_device_or_the_one_that_it_names() {
    for rule in GOOD {
        assert_eq!(check(rule), Ok(format!("rxe0 {rule}\nrxe1 {rule}\n")));
        assert_eq!(
            check(format!("rxe1 : {rule}")),
            Ok(format!("rxe1 {rule}\n"))
        );
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let texts: [&[u8]; 5] = [
        b"rxe0: drop tx\nrxe1: rnr\n",
        b"\xef\xbb\xbfrxe0: drop tx\r\n\r\nrxe1: rnr",
        b"# one; two\rrxe0: drop tx\rrxe1: rnr\r",
        b" rxe0:drop tx ;; rxe1: rnr;",
        b"rxe0: drop tx # caf\xe9: 1\n\trxe1: rnr\t\n",
    ];
    for text in texts {
        assert_eq!(check(text).unwrap(), "rxe0 drop tx\nrxe1 rnr\n");
    }
}

#[test]
fn a_wrong_rule_is_refused_with_its_line_and_cause() {
    for (rule, cause) in [
        ("lose tx", "'lose' is no action: use drop, "),
        ("rxe2: drop", "there is no device 'rxe2': use rxe0, rxe1"),
        ("drop nth = 3", "'=' is incomplete"),
        ("drop nth=0", "'0' is no number from 1 up"),
        ("drop nth=5-3", "'5-3' is no number"),
        ("drop nth=1 nth=2", "'nth=2' is no option"),
        (
            "drop nth=1 every=2",
            "more than one of nth, every and share",
        ),
        ("drop every=99999999999999999999", "is no whole number"),
        ("drop share=1", "'1' is no share"),
        ("drop share=0,5%", "'0,5%' is no share"),
        ("drop share=100.5%", "is no share"),
        ("drop seed=1", "'seed=1' is no option"),
        ("drop opcode=recv", "'recv' is no opcode: use send, "),
        ("drop opcode=256", "'256' is no opcode"),
        ("drop qp=0xffffff", "is no QP number"),
        ("delay tx", "'tx' is no time"),
        ("delay 5", "'5' is no time"),
        ("delay 3601s", "is no time of up to an hour"),
        ("rnr tx", "'tx' is no option"),
        ("fail", "it names no verb"),
        (
            "fail request nth=1",
            "it names no status: use LOC_LEN_ERR, ",
        ),
        ("fail request status=SUCCESS", "'SUCCESS' is no status"),
        (
            "fail request status=GENERAL_ERR opcode=recv",
            "only requests of the send queue",
        ),
        ("fail reg_mr errno=0", "'0' is no errno"),
        ("fail reg_mr errno=512", "'512' is no errno"),
        ("fail reg_mr errno=EIO qp=16", "'qp=16' is no option"),
        ("raise QP_FATAL", "there is no QP before the command starts"),
        ("raise QP_FATAL nth=1 for=1s", "'for=1s' is no option"),
        ("raise PORT_ERR qp=16", "add nth="),
        ("drop\u{a0}tx", "not plain ASCII"),
        ("d\0r\0o\0p\0", "not UTF-16"),
    ] {
        let complaint = check(format!("drop\n{rule}")).unwrap_err();
        assert!(
            complaint.contains("line 2") && complaint.contains(cause),
            "{rule}: {complaint}"
        );
    }
    assert!(check("drop\n".repeat(64)).is_ok());
    assert!(check("drop\n".repeat(65)).unwrap_err().contains("line 65"));
}

/// The kernel runs the same code, where a panic is a crash.
#[test]
fn no_mutation_of_a_rule_panics() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    let pieces = [
        "9999999999",
        ".",
        "=",
        "-",
        ",",
        "%",
        "0x",
        " ",
        "0",
        "s",
        "\u{e9}",
    ];
    for rule in GOOD.iter().cycle().take(600) {
        let mut text = rule.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=text.len());
            let end = text.len().min(start + random.usize(..3));
            text.splice(start..end, random.choice(pieces).unwrap().bytes());
        }
        refused += usize::from(check(text).is_err());
    }
    assert!((300..600).contains(&refused), "{refused}");
}
