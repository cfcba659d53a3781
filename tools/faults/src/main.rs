// SPDX-License-Identifier: GPL-2.0

//! Checks fault rules with the module's own parser, and deals them out to devices.
//!
//! Usage: check-faults DEVICE... <RULES
//!
//! It prints `DEVICE RULE` for each rule and device. A rule that begins with `DEVICE:` is for that
//! one, and any other for all. It has no dependencies, so that `rustc` alone can build it.

#![allow(
    dead_code,
    unused_imports,
    reason = "it uses a part of the module's files"
)]

#[path = "../../../rust_rxe/driver/inject/names.rs"]
mod names;
#[path = "../../../rust_rxe/driver/inject/parse.rs"]
mod parse;
#[path = "../../../rust_rxe/driver/inject/rule.rs"]
mod rule;
#[path = "../../../rust_rxe/transport/mod.rs"]
mod transport;
#[path = "../../../rust_rxe/wire/mod.rs"]
mod wire;

use parse::{Command, MAX_RULES};
use rule::{Action, When};
use std::{env, io, io::Read, process::ExitCode};

/// The devices that `line` is for, and its rule.
fn check<'a>(line: &'a str, devices: &'a [String]) -> Result<(&'a [String], &'a str), String> {
    let (chosen, text) = match line.split_once(':') {
        Some((name, text)) => {
            let name = name.trim();
            let device = devices.iter().find(|device| *device == name);
            let unknown = || format!("there is no device '{name}': use {}", devices.join(", "));
            (
                std::slice::from_ref(device.ok_or_else(unknown)?),
                text.trim(),
            )
        }
        None => (devices, line),
    };
    match parse::command(text).map_err(|cause| cause.to_string())? {
        Command::Add(rule::Rule {
            action: Action::Raise(event),
            when: When::Now,
            ..
        }) if event.is_of_qp() => {
            Err("there is no QP before the command starts: add nth=, every= or share=".into())
        }
        Command::Add(_) => Ok((chosen, text)),
        Command::Clear => Err("there is nothing to clear before the command starts".into()),
    }
}

fn deal<'a>(text: &'a [u8], devices: &'a [String]) -> Result<Vec<(&'a String, &'a str)>, String> {
    let mut dealt = Vec::new();
    for (number, line) in parse::lines(text) {
        let line =
            parse::printable_line(line).map_err(|cause| format!("line {number}: {cause}"))?;
        let refuse = |cause| format!("line {number}, '{line}': {cause}");
        let (chosen, rule) = check(line, devices).map_err(refuse)?;
        for device in chosen {
            if dealt.iter().filter(|(other, _)| *other == device).count() == MAX_RULES {
                return Err(refuse(format!("a device can have {MAX_RULES} rules")));
            }
            dealt.push((device, rule));
        }
    }
    Ok(dealt)
}

fn main() -> ExitCode {
    let (devices, mut text) = (env::args().skip(1).collect::<Vec<_>>(), Vec::new());
    let read = io::stdin().read_to_end(&mut text);
    match read
        .map_err(|error| error.to_string())
        .and_then(|_| deal(&text, &devices))
    {
        Ok(dealt) => {
            dealt
                .iter()
                .for_each(|(device, rule)| println!("{device} {rule}"));
            ExitCode::SUCCESS
        }
        Err(cause) => {
            eprintln!("error: a fault rule is wrong, in {cause}");
            ExitCode::FAILURE
        }
    }
}
