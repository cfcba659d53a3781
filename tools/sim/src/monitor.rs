// SPDX-License-Identifier: GPL-2.0

//! Watches one requester's packets, and its peer's answers, for what a stricter peer would reject.

use protocol::{
    transport::Attributes,
    wire::{Header, Kind, Psn, Syndrome},
};
use std::collections::VecDeque;

/// How far back requests are remembered.
const HISTORY: usize = 512;

/// A request that has a response of its own.
struct Asked {
    /// Its first packet, or the latest repeat that started later.
    header: Header,
    first: Psn,
    packets: u32,
}

#[derive(Default)]
pub(crate) struct Monitor {
    /// The PSN of the next new request.
    next: Option<Psn>,
    asked: VecDeque<Asked>,
}

impl Monitor {
    pub(crate) fn request(&mut self, header: &Header, attributes: &Attributes) {
        let mtu = attributes.path_mtu;
        let kind = header.code.kind();
        let packets = match kind {
            Kind::Read => mtu.packets(header.length),
            _ => 1,
        };
        let plain = matches!(kind, Kind::Send | Kind::Write);
        let next = *self.next.get_or_insert(header.psn);
        if header.psn == next {
            self.next = Some(next.plus(packets));
            if !plain {
                self.asked.truncate(HISTORY);
                self.asked.push_front(Asked {
                    header: *header,
                    first: header.psn,
                    packets,
                });
            }
            return;
        }

        assert!(header.psn.since(next) >= Psn::HALF, "a PSN was skipped");
        if let Some(asked) = self.find(header.psn) {
            // `rdma_rxe` ignores a repeat that starts before the previous one.
            let skipped = header.psn.since(asked.header.psn);
            assert!(skipped < Psn::HALF, "a repeated READ went backwards");
            assert!(header.psn.since(asked.first) + packets <= asked.packets);
            assert_eq!(header.srq, asked.header.srq);
            assert_eq!(kind, asked.header.code.kind());
            assert_eq!(
                header.address,
                asked.header.address + u64::from(mtu.span(skipped))
            );
            asked.header = *header;
        } else {
            assert!(plain, "a repeated request was never made");
        }
    }

    pub(crate) fn response(&mut self, header: &Header) {
        if header.code.kind() == Kind::Acknowledge && matches!(header.syndrome, Syndrome::Ack(_)) {
            // `rdma_rxe` would complete the request without its data.
            assert!(self.find(header.psn).is_none(), "an ACK names a READ");
        }
    }

    fn find(&mut self, psn: Psn) -> Option<&mut Asked> {
        self.asked
            .iter_mut()
            .find(|asked| psn.since(asked.first) < asked.packets)
    }
}
