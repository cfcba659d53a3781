// SPDX-License-Identifier: GPL-2.0

//! The standard counters of a port, in performance management datagrams.

use super::Reporter;
use crate::abstractions::rdma::MAD_SIZE;
use crate::transport::Counter;

const PERFORMANCE_CLASS: u8 = 4;
const GET: u8 = 0x01;
const GET_RESPONSE: u8 = 0x81;
const HEADER_SIZE: usize = 24;
const DATA: usize = 64;

const CLASS_PORT_INFO: u16 = 0x01;
const PORT_COUNTERS: u16 = 0x12;
const PORT_COUNTERS_EXTENDED: u16 = 0x1d;

/// There are 64-bit counters, but none that tell unicast from multicast.
const EXTENDED_WIDTH_WITHOUT_IETF: u16 = 1 << 10;

fn put<const N: usize>(data: &mut [u8], offset: usize, value: [u8; N]) {
    if let Some(place) = data.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) {
        *place = value;
    }
}

impl Reporter {
    /// The sum of `counters` in `N` big-endian bytes. The standard counters stop at their maximum.
    fn field<const N: usize>(&self, counters: &[Counter], shift: u32) -> [u8; N] {
        let values = counters.iter().map(|&counter| self.get(counter));
        let sum = values.fold(0, u64::saturating_add);
        match (sum >> shift).to_be_bytes().split_last_chunk() {
            Some((high, low)) if high.iter().all(|&byte| byte == 0) => *low,
            _ => [0xff; N],
        }
    }

    /// Answers a request for the standard counters. Returns `false` for any other datagram.
    pub(crate) fn answer_mad(&self, request: &[u8; MAD_SIZE], reply: &mut [u8; MAD_SIZE]) -> bool {
        use Counter::*;
        /// Data is counted in words of four bytes.
        const WORDS: u32 = 2;

        if request[1] != PERFORMANCE_CLASS || request[3] != GET {
            return false;
        }
        reply[..HEADER_SIZE].copy_from_slice(&request[..HEADER_SIZE]);
        reply[3] = GET_RESPONSE;
        let (data, port) = (&mut reply[DATA..], request[DATA + 1]);
        match u16::from_be_bytes([request[16], request[17]]) {
            CLASS_PORT_INFO => {
                // The base version and the class version.
                put(data, 0, [1, 1]);
                put(data, 2, EXTENDED_WIDTH_WITHOUT_IETF.to_be_bytes());
            }
            PORT_COUNTERS => {
                put(data, 1, [port]);
                put::<1>(data, 7, self.field(&[LinkDowned], 0));
                put::<2>(data, 8, self.field(&[IcrcErrors, Malformed], 0));
                let not_sent = [SendErrors, NoRoute, DatagramTooLong, PacketTooLong];
                put::<2>(data, 14, self.field(&not_sent, 0));
                put::<1>(data, 17, self.field(&[BadPkey], 0));
                put::<4>(data, 24, self.field(&[SentBytes], WORDS));
                put::<4>(data, 28, self.field(&[ReceivedBytes], WORDS));
                put::<4>(data, 32, self.field(&[SentPackets], 0));
                put::<4>(data, 36, self.field(&[ReceivedPackets], 0));
            }
            PORT_COUNTERS_EXTENDED => {
                put(data, 1, [port]);
                put::<8>(data, 8, self.field(&[SentBytes], WORDS));
                put::<8>(data, 16, self.field(&[ReceivedBytes], WORDS));
                put::<8>(data, 24, self.field(&[SentPackets], 0));
                put::<8>(data, 32, self.field(&[ReceivedPackets], 0));
            }
            _ => return false,
        }
        true
    }
}
