// SPDX-License-Identifier: GPL-2.0

//! libFuzzer, on the target that the environment variable `FUZZ_TARGET` names.

#![no_main]

use fuzz::{Target, TARGETS};
use std::{env, sync::LazyLock};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("FUZZ_TARGET is {name:?}, which names no target"))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| (TARGET.run)(input));
