// SPDX-License-Identifier: GPL-2.0

//! What a queue pair can be waiting for.

/// What only the host knows of a queue pair's work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// Requests have been posted that the queue pair has not fetched.
    pub has_sends: bool,
    /// A receive is there to be fetched.
    pub has_receives: bool,
    /// The link's last answer was that earlier packets have yet to leave.
    pub is_throttled: bool,
}

/// What has to happen before a queue pair gets further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It has no unfinished work.
    Nothing,
    /// It has to be moved to RTR.
    StateRtr,
    /// It has to be moved to RTS, to send what has been posted.
    StateRts,
    /// It has failed, and has to be reset.
    StateReset,
    /// A page has to be faulted in.
    Page,
    /// The peer has answered with an RNR NAK.
    PeerReceive,
    /// Its earlier packets have to leave this host.
    LocalQueue,
    /// A request may not begin before the READs and atomics ahead of it have been answered.
    Fence,
    /// The oldest request is a READ, which the peer has to answer.
    ReadResponse,
    /// The same, for an atomic.
    AtomicResponse,
    /// The peer has to acknowledge the oldest request.
    Ack,
    /// Congestion control holds the next packet back.
    Pace,
    /// Requests have been posted, and no pass has come for them.
    Doorbell,
    /// It has sent an RNR NAK, and still has no receive.
    Receive,
    /// The peer has to repeat a request that was lost, or that drew an RNR NAK.
    Resend,
    /// The peer has to send the rest of a message.
    RestOfMessage,
    /// A strict host begins its next request late.
    StrictDelay,
    /// A strict host's send queue is full of unsignalled requests, and stays so until a reset.
    SignalledRequest,
}

impl Wait {
    /// The word that `rdma -dd resource show qp` prints.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::StateRtr => "state_rtr",
            Self::StateRts => "state_rts",
            Self::StateReset => "state_reset",
            Self::Page => "page",
            Self::PeerReceive => "peer_receive",
            Self::LocalQueue => "local_queue",
            Self::Fence => "fence",
            Self::ReadResponse => "read_response",
            Self::AtomicResponse => "atomic_response",
            Self::Ack => "ack",
            Self::Pace => "pace",
            Self::Doorbell => "doorbell",
            Self::Receive => "receive",
            Self::Resend => "resend",
            Self::RestOfMessage => "rest_of_message",
            Self::StrictDelay => "strict_delay",
            Self::SignalledRequest => "signalled_request",
        }
    }
}
