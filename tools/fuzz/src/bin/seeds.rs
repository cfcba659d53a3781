// SPDX-License-Identifier: GPL-2.0

//! `seeds FOLDER` writes each target's seeds to a folder of its name, and prints the names.

use std::{env, fs, io, path::Path, process::ExitCode};

fn write(corpus: &Path) -> io::Result<()> {
    for target in fuzz::TARGETS {
        let folder = corpus.join(target.name);
        fs::create_dir_all(&folder)?;
        for (index, seed) in (target.seeds)().iter().enumerate() {
            fs::write(folder.join(format!("seed-{index}")), seed)?;
        }
        println!("{}", target.name);
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [corpus] = &arguments[..] else {
        eprintln!("usage: seeds FOLDER");
        return ExitCode::from(2);
    };
    let corpus = Path::new(corpus);
    if let Err(error) = write(corpus) {
        eprintln!("{}: {error}", corpus.display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
