// SPDX-License-Identifier: GPL-2.0

//! `check-vectors FILE` checks the ICRC of captured frames.
//!
//! Each line holds a name, a tab, and an Ethernet frame in hex. Further columns, blank lines and
//! lines that start with `#` are ignored. Every frame must parse and verify. It must fail with any
//! one covered bit changed, and still verify with any one variant bit changed.

use protocol::{
    wire::{
        icrc::{self, PseudoHeader},
        ip::Envelope,
        Packet, BTH_SIZE, ICRC_SIZE,
    },
    HostCrc,
};
use std::{env, fs, path::Path, process::ExitCode};

const MAC_ADDRESSES_SIZE: usize = 12;
const UDP_SIZE: usize = 8;

fn decode_hex(text: &str) -> Result<Vec<u8>, String> {
    let digit = |c: char| c.to_digit(16).ok_or(format!("{c:?} is not a hex digit"));
    let digits: Vec<u32> = text.chars().map(digit).collect::<Result<_, _>>()?;
    if digits.len() % 2 != 0 {
        return Err("the frame has an odd number of hex digits".into());
    }
    Ok(digits
        .chunks(2)
        .map(|pair| (pair[0] * 16 + pair[1]) as u8)
        .collect())
}

/// What follows the Ethernet header and any VLAN tags.
fn ethernet_payload(frame: &[u8]) -> Result<&[u8], String> {
    let mut rest = frame.get(MAC_ADDRESSES_SIZE..).unwrap_or_default();
    loop {
        match rest {
            [0x81, 0x00, _, _, inner @ ..] | [0x88, 0xa8, _, _, inner @ ..] => rest = inner,
            [0x08, 0x00, ip @ ..] | [0x86, 0xdd, ip @ ..] => return Ok(ip),
            _ => return Err("the frame is neither IPv4 nor IPv6".into()),
        }
    }
}

/// Whether an IP packet, with `headers` bytes before its BTH, ends in the right ICRC.
fn verifies(ip: &[u8], headers: usize) -> bool {
    let (packet, found) = ip[headers..].split_at(ip.len() - headers - ICRC_SIZE);
    PseudoHeader::new(&ip[..headers])
        .is_some_and(|mut header| icrc::compute::<HostCrc>(&mut header, packet) == found)
}

/// The bits of the byte at `offset` that the ICRC leaves out.
fn variant_bits(offset: usize, headers: usize, ipv4: bool) -> u8 {
    match offset {
        1 | 8 | 10 | 11 if ipv4 => 0xff,
        0 if !ipv4 => 0x0f,
        1..=3 | 7 if !ipv4 => 0xff,
        _ if [headers - 2, headers - 1, headers + 4].contains(&offset) => 0xff,
        _ => 0,
    }
}

fn check_frame(frame: &[u8]) -> Result<(), String> {
    let ip = ethernet_payload(frame)?;
    let envelope = Envelope::parse(ip).ok_or("the frame has no plain IP and UDP headers")?;
    let headers = envelope.size();
    // Ethernet may add padding, and a capture the frame check sequence.
    let udp_length = usize::from(u16::from_be_bytes([ip[headers - 4], ip[headers - 3]]));
    let mut ip = ip
        .get(..headers - UDP_SIZE + udp_length)
        .filter(|_| udp_length >= UDP_SIZE + BTH_SIZE + ICRC_SIZE)
        .ok_or(format!(
            "the UDP length of {udp_length} does not fit the frame"
        ))?
        .to_vec();
    if !verifies(&ip, headers) {
        return Err("the ICRC is wrong".into());
    }
    Packet::parse(&ip[headers..ip.len() - ICRC_SIZE])
        .map_err(|error| format!("the packet does not parse: {error:?}"))?;

    for offset in 0..ip.len() {
        let variant = variant_bits(offset, headers, envelope.source.is_ipv4());
        for bit in (0..8).map(|shift| 1 << shift) {
            ip[offset] ^= bit;
            if verifies(&ip, headers) != (variant & bit != 0) {
                return Err(format!(
                    "the ICRC is wrong about bit {bit:#04x} of byte {offset} of the IP packet"
                ));
            }
            ip[offset] ^= bit;
        }
    }
    Ok(())
}

fn check_line(line: &str) -> Result<(), String> {
    let mut columns = line.split('\t').map(str::trim);
    let (Some(name), Some(hex)) = (columns.next(), columns.next()) else {
        return Err("expected a name, a tab and a frame".into());
    };
    decode_hex(hex)
        .and_then(|frame| check_frame(&frame))
        .map_err(|cause| format!("{name}: {cause}"))
}

/// Returns the number of frames.
fn check_file(path: &Path) -> Result<usize, String> {
    let file = path.display();
    let bytes = fs::read(path).map_err(|error| format!("{file}: {error}"))?;
    let text = String::from_utf8_lossy(&bytes);
    let mut frames = 0;
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        if !line.trim().is_empty() && !line.trim().starts_with('#') {
            check_line(line).map_err(|cause| format!("{file}:{number}: {cause}"))?;
            frames += 1;
        }
    }
    match frames {
        0 => Err(format!("{file}: it holds no frames")),
        _ => Ok(frames),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [path] = &arguments[..] else {
        eprintln!("usage: check-vectors FILE");
        return ExitCode::from(2);
    };
    match check_file(Path::new(path)) {
        Ok(frames) => {
            println!("{frames} frames verify, and fail with any one covered bit changed");
            ExitCode::SUCCESS
        }
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}
