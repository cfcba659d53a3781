// SPDX-License-Identifier: GPL-2.0

//! The counters of a port.

use core::ffi::CStr;

macro_rules! counters {
    (@) => { false };
    (@ drop) => { true };
    ($($(#[$doc:meta])* $variant:ident = $name:literal $(is $drop:ident)?,)*) => {
        /// A counter of a port. `as usize` gives its place in [`Counter::ALL`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            /// Every counter. The first 17 are those of `rdma_rxe`, in its order.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// The name that `rdma statistic show` prints.
            pub const fn name(self) -> &'static CStr {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Whether it counts packets that were dropped.
            #[inline]
            pub const fn is_drop(self) -> bool {
                match self {
                    $(Self::$variant => counters!(@ $($drop)?),)*
                }
            }
        }
    };
}

counters! {
    /// Packets handed to the network stack.
    SentPackets = c"sent_pkts",
    /// Packets received with a right ICRC.
    ReceivedPackets = c"rcvd_pkts",
    /// RC request packets that had been executed before.
    DuplicateRequests = c"duplicate_request",
    /// Gaps in the peer's RC requests that we reported with a sequence NAK.
    OutOfSequence = c"out_of_seq_request",
    /// RNR NAKs received.
    RnrReceived = c"rcvd_rnr_err",
    /// RC requests that found no receive posted, and got an RNR NAK.
    RnrSent = c"send_rnr_err",
    /// Sequence NAKs received.
    SequenceErrors = c"rcvd_seq_err",
    /// Response packets handed to a requester.
    Responses = c"ack_deferred",
    /// Requests that failed because the peer did not answer.
    RetryExceeded = c"retry_exceeded_err",
    /// Requests that failed because the peer posted no receive.
    RnrRetryExceeded = c"retry_rnr_exceeded_err",
    /// Times that a requester began to resend, for a reported loss or a timeout.
    Retries = c"completer_retry_err",
    /// Packets that the network stack refused.
    SendErrors = c"send_err" is drop,
    /// Times that the port went down.
    LinkDowned = c"link_downed",
    /// SEND requests that succeeded.
    Sends = c"rdma_sends",
    /// Receives that succeeded.
    Receives = c"rdma_recvs",
    /// Bytes in the packets of `sent_pkts`.
    SentBytes = c"sent_bytes",
    /// Bytes in the packets of `rcvd_pkts`.
    ReceivedBytes = c"rcvd_bytes",
    /// Packets dropped for a wrong ICRC.
    IcrcErrors = c"rx_icrc_errors" is drop,
    /// Packets dropped because no queue pair or multicast group has their number.
    UnknownQp = c"rx_unknown_qp" is drop,
    /// Packets dropped because their length or version does not suit their headers.
    Malformed = c"rx_malformed" is drop,
    /// Packets dropped for an opcode that is unknown, or of another service than the queue pair's.
    BadOpcode = c"rx_bad_opcode" is drop,
    /// Packets dropped for a P_Key outside the default partition.
    BadPkey = c"rx_bad_pkey" is drop,
    /// Datagrams dropped for a Q_Key other than the queue pair's.
    BadQkey = c"rx_bad_qkey" is drop,
    /// Packets dropped because the queue pair was not yet ready for them, or had failed.
    BadQpState = c"rx_bad_qp_state" is drop,
    /// RC and UC packets dropped because they came from an address other than the peer's.
    WrongSource = c"rx_wrong_source" is drop,
    /// UC and UD packets dropped for want of a receive, and RC packets dropped behind an RNR NAK.
    NoReceive = c"rx_no_receive" is drop,
    /// UC and UD packets dropped because their message does not fit the receive.
    TooLong = c"rx_too_long" is drop,
    /// UC packets dropped because they, or an earlier part of their message, were lost or refused.
    UcDropped = c"rx_uc_dropped" is drop,
    /// Responses dropped because they answer nothing that is outstanding, as duplicates do.
    UnexpectedResponse = c"rx_unexpected_response" is drop,
    /// Packets that came early, and were kept until their turn.
    HeldPackets = c"rx_held_packets",
    /// Packets that came early, and were dropped: there was no room, or none had come in order yet.
    HoldOverflow = c"rx_hold_overflow" is drop,
    /// Packets dropped because too many already waited for their queue pair.
    BacklogFull = c"rx_backlog_full" is drop,
    /// Packets dropped because the memory that they need was not paged in.
    PageFaultDrops = c"rx_page_fault" is drop,
    /// Datagrams not sent because they are longer than the port's MTU.
    DatagramTooLong = c"tx_ud_too_long" is drop,
    /// Packets not sent because there is no route to their destination.
    NoRoute = c"tx_no_route" is drop,
    /// Request and response packets sent again, probes included.
    ResentPackets = c"tx_resent_packets",
    /// Times that a requester probed a silent peer, between its timeouts.
    Probes = c"tx_probes",
    /// Packets received with the ECN mark "congestion experienced".
    EcnMarked = c"rx_ecn_marked",
    /// Congestion notifications sent.
    CnpSent = c"tx_cnp",
    /// Congestion notifications received.
    CnpReceived = c"rx_cnp",
    /// Page faults resolved in on-demand regions.
    OdpFaults = c"odp_faults",
    /// Ranges of on-demand regions that the kernel took back.
    OdpInvalidations = c"odp_invalidations",
    /// Packets dropped because they arrived on an interface other than that of their GID.
    WrongInterface = c"rx_wrong_interface" is drop,
    /// Packets dropped because they took memory from the reserves, and could not give it back soon.
    LowMemory = c"rx_low_memory" is drop,
    /// Repeated READs and atomics that could no longer be answered.
    StaleRequest = c"rx_stale_request" is drop,
    /// Packets not sent because they do not fit their interface or route.
    PacketTooLong = c"tx_too_long" is drop,
}
