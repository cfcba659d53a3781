// SPDX-License-Identifier: GPL-2.0

//! A queue pair: its state machine, and the turns of its requester and responder.

mod wait;

use super::{
    context::{
        Context,
        Stop, //
    },
    ping_pong::PingPong,
    requester::Requester,
    responder::Responder,
    time::{
        earliest,
        MICROSECOND, //
    },
    Attributes,
    Counter,
    Event,
    Failure,
    Host,
    Instant,
    Payload,
    Sender,
    State,
    Statistics,
    Stream,
    Tables,
    Tuning, //
};
use crate::wire::{
    Header,
    Opcode,
    Psn,
    Qpn,
    Run,
    Service,
    DEFAULT_PKEY, //
};
use core::mem;

/// The least time between two CNPs.
const CNP_INTERVAL: u64 = 50 * MICROSECOND;

/// The held packets that one received packet may bring to execution. The pass does the rest.
const RELEASE_BUDGET: u32 = 64;

/// The bit of a P_Key that tells full members from limited ones. We admit both.
const FULL_MEMBER: u16 = 0x8000;

/// What the network says of a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// A switch has marked it "congestion experienced".
    pub is_congested: bool,
    /// It is of a kind that the host's receive path lets pass earlier packets.
    pub may_have_overtaken: bool,
}

/// A UC or UD packet needs a page that is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stalled {
    /// The packets of the run before it. Only those were consumed.
    pub taken: u32,
}

/// How a pass ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There is nothing to do before the next packet, doorbell, deadline or fetched page.
    Idle,
    /// The budget ran out.
    More,
}

/// The protocol state of one queue pair.
///
/// The host calls [`receive`](Self::receive) for each run that has arrived, and then
/// [`pass`](Self::pass). It also calls `pass` after a doorbell, a change of state, a failure or a
/// fetched page, and once [`deadline`](Self::deadline) has passed. A needless pass is harmless.
pub struct QueuePair<T: Tables> {
    service: Service,
    number: Qpn,
    state: State,
    attributes: Attributes,
    tuning: Tuning,
    sends: T::Sends,
    replies: T::Replies,
    requester: Requester<T>,
    responder: Responder<T>,
    session: Session,
}

/// What a reset clears, beside the requester and the responder.
#[derive(Default)]
struct Session {
    established: bool,
    draining: bool,
    notify_drained: bool,
    /// The requester goes first in the next pass, so that a long READ cannot starve it.
    requester_first: bool,
    ping_pong: PingPong,
    cnp_owed: bool,
    next_cnp: Instant,
    paused_until: Option<Instant>,
    resent: u64,
    last_failure: Option<Failure>,
}

impl<T: Tables> QueuePair<T> {
    /// A queue pair in the reset state.
    pub fn new(
        service: Service,
        number: Qpn,
        tuning: Tuning,
        sends: T::Sends,
        replies: T::Replies,
    ) -> Self {
        Self {
            service,
            number,
            state: State::Reset,
            attributes: Attributes::default(),
            tuning,
            sends,
            replies,
            requester: Requester::new(&tuning),
            responder: Responder::new(),
            session: Session::default(),
        }
    }

    /// Changes `max_dest_rd_atomic`, keeping the latest replies, and returns the old table.
    pub fn replace_replies(&mut self, mut replies: T::Replies) -> T::Replies {
        self.responder.move_replies(&self.replies, &mut replies);
        mem::replace(&mut self.replies, replies)
    }

    /// The current state.
    pub fn state(&self) -> State {
        self.state
    }

    /// The settings.
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// The settings, to change. The path MTU must stay as it is while work is in progress.
    pub fn attributes_mut(&mut self) -> &mut Attributes {
        &mut self.attributes
    }

    /// Sets the PSN of the first request. It is ignored while requests are outstanding.
    pub fn set_send_psn(&mut self, psn: Psn) {
        self.requester.set_psn(psn);
    }

    /// Sets the PSN of the peer's first request.
    pub fn set_receive_psn(&mut self, psn: Psn) {
        self.responder.set_psn(psn);
    }

    /// The PSN of the next new request.
    pub fn send_psn(&self) -> Psn {
        self.requester.psn()
    }

    /// The PSN that the peer's next request must have.
    pub fn receive_psn(&self) -> Psn {
        self.responder.psn()
    }

    /// Whether requests that began before the SQD state have yet to finish.
    pub fn is_draining(&self) -> bool {
        self.session.draining
    }

    /// How the queue pair is doing.
    pub fn statistics(&self) -> Statistics {
        Statistics {
            window: self.requester.window(),
            rtt_ns: self.requester.rtt(),
            resent: self.session.resent,
            last_failure: self.session.last_failure,
        }
    }

    /// Makes a transition that the host has found valid.
    ///
    /// A reset forgets the QP's own work, without completions. In the error state, passes flush it.
    pub fn move_to(&mut self, state: State, notify_drained: bool, host: &mut impl Host) {
        match state {
            State::Reset => {
                if self.service == Service::Extended {
                    self.responder.give_back_receive(host);
                }
                host.discard_held(Stream::Requests);
                host.discard_held(Stream::Responses);
                self.requester = Requester::new(&self.tuning);
                self.responder = Responder::new();
                self.session = Session::default();
            }
            State::Error => self.enter_error(host),
            State::SendQueueDrain if self.state != state => {
                self.session.draining = true;
                self.session.notify_drained = notify_drained;
            }
            State::SendQueueDrain => {}
            _ => self.session.draining = false,
        }
        self.state = state;
        self.check_drained(host);
    }

    /// Fails the queue pair for a reason that the host found, and raises [`Event::Fatal`].
    pub fn fail(&mut self, failure: Failure, host: &mut impl Host) {
        if !matches!(self.state, State::Reset | State::Error) {
            self.report(failure, host);
            host.raise(Event::Fatal);
            self.enter_error(host);
        }
    }

    /// Fails the queue pair along with its device, whose event stands for all.
    pub fn abandon(&mut self, failure: Failure, host: &mut impl Host) {
        if !matches!(self.state, State::Reset | State::Error) {
            self.session.last_failure = Some(failure);
            self.enter_error(host);
        }
    }

    /// Whether a fetched WQE waits for the window, a reply or the link. Until one of those brings
    /// a pass about, later WQEs make no difference.
    pub fn is_held_back(&self) -> bool {
        self.state == State::ReadyToSend && self.requester.is_held_back()
    }

    /// Takes a run whose ICRCs, source address and destination the host has checked.
    ///
    /// It transmits nothing: the next pass sends what is owed. After [`Stalled`], the host fetches
    /// the page and presents the rest again, or drops it.
    #[inline]
    pub fn receive(
        &mut self,
        whole: Run<'_>,
        arrival: Arrival,
        now: Instant,
        host: &mut impl Host,
    ) -> Result<(), Stalled> {
        let (mut run, mut taken) = (whole, 0u32);
        let mut rest;
        loop {
            let count = self.receive_front(run, arrival, now, host);
            taken = taken.wrapping_add(count.ok_or(Stalled { taken })?);
            if taken >= whole.count() {
                return Ok(());
            }
            rest = whole.rest(taken);
            let Some((first, followers)) = &rest else {
                return Ok(());
            };
            run = Run { first, followers };
        }
    }

    /// Takes as many packets of `run` as have the same fate, and returns how many that is, or
    /// `None` if the first has stalled.
    #[inline(never)]
    fn receive_front(
        &mut self,
        run: Run<'_>,
        arrival: Arrival,
        now: Instant,
        host: &mut impl Host,
    ) -> Option<u32> {
        let header = &run.first.header;
        if let Err(reason) = self.admit(header) {
            host.add(reason, run.count());
            return Some(run.count());
        }
        if header.is_congestion_notification() {
            host.count(Counter::CnpReceived);
            self.slow_down(now);
            return Some(1);
        }
        let connected = self.service != Service::Datagram;
        if self.state == State::ReadyToReceive && connected && !self.session.established {
            self.session.established = true;
            host.raise(Event::Established);
        }

        let (requester, responder, mut cx) = self.split(now, RELEASE_BUDGET, host);
        cx.may_have_overtaken = arrival.may_have_overtaken;
        let taken;
        if header.code.is_response() {
            taken = requester.receive(run, &mut cx);
            if arrival.is_congested {
                // It asks for less, so a CNP would slow the responses twice.
                requester.marked(cx.tuning);
            }
            self.check_requester(host);
        } else {
            taken = responder.receive(run, &mut cx)?;
        }

        if arrival.is_congested {
            host.add(Counter::EcnMarked, taken);
            if connected && !header.code.is_response() && now >= self.session.next_cnp {
                self.session.cnp_owed = true;
                self.session.next_cnp = now.plus(CNP_INTERVAL);
            }
        }
        Some(taken)
    }

    /// Handles timers, and sends what is owed and what was posted, up to `budget` packets.
    pub fn pass(&mut self, now: Instant, budget: u32, host: &mut impl Sender) -> Progress {
        if matches!(self.state, State::Reset | State::Init) {
            return Progress::Idle;
        }
        if now.has_reached(self.session.paused_until) {
            self.session.paused_until = None;
        }

        let mut budget = budget;
        let mut stop = None;
        if self.state != State::Error {
            let (requester, responder, mut cx) = self.split(now, budget, host);
            requester.expire(&mut cx);
            responder.expire(&mut cx);
        }
        if self.session.paused_until.is_none() {
            stop = self.transmit(now, &mut budget, host).err();
        }
        if stop == Some(Stop::Full) {
            self.pause(now);
        }
        if !self.requester.is_in_order() {
            self.fail(
                Failure::Invariant("a requester's PSNs keep their order"),
                host,
            );
        }
        self.check_requester(host);
        self.check_responder(host);
        self.check_drained(host);

        if self.flush(now, budget, host).is_err() || stop == Some(Stop::Budget) {
            Progress::More
        } else {
            Progress::Idle
        }
    }

    /// When [`pass`](Self::pass) is next due, if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        let timers = match self.state {
            State::Error => None,
            _ => earliest(self.requester.deadline(), self.responder.deadline()),
        };
        // A pause ends with a pass, and no ACK could leave sooner.
        let waiting = self.session.ping_pong.deadline();
        earliest(timers, self.session.paused_until.or(waiting))
    }

    /// Lets no ACK wait for an answer, for a good while. Returns whether one needs a pass now.
    pub fn end_ping_pong(&mut self) -> bool {
        mem::take(&mut self.session.ping_pong).deadline().is_some()
    }

    /// Notes that a local queue refused some of the last batch.
    pub fn transmit_dropped(&mut self, now: Instant) {
        if !matches!(self.state, State::Reset | State::Init | State::Error) {
            self.requester.dropped(now, &self.attributes, &self.tuning);
            self.pause(now);
        }
    }

    fn pause(&mut self, now: Instant) {
        self.session.paused_until = Some(now.plus(self.tuning.pause()));
    }

    fn split<'a, H>(
        &'a mut self,
        now: Instant,
        budget: u32,
        host: &'a mut H,
    ) -> (&'a mut Requester<T>, &'a mut Responder<T>, Context<'a, H>) {
        let cx = Context {
            host,
            attributes: &self.attributes,
            tuning: &self.tuning,
            sends: &mut self.sends,
            replies: &mut self.replies,
            resent: &mut self.session.resent,
            service: self.service,
            number: self.number,
            now,
            may_have_overtaken: false,
            budget,
        };
        (&mut self.requester, &mut self.responder, cx)
    }

    /// Decides whether a packet is for this queue pair as it stands.
    fn admit(&self, header: &Header) -> Result<(), Counter> {
        let ready = match self.state {
            State::Reset | State::Init | State::Error => false,
            State::ReadyToReceive => !header.code.is_response(),
            _ => true,
        };
        let is_ours =
            header.code.belongs_to(self.service) && self.attributes.role.takes(header.code);
        if header.pkey | FULL_MEMBER != DEFAULT_PKEY {
            Err(Counter::BadPkey)
        } else if !is_ours && !header.is_congestion_notification() {
            Err(Counter::BadOpcode)
        } else if !ready {
            Err(Counter::BadQpState)
        } else if header.code.belongs_to(Service::Datagram) && header.qkey != self.attributes.qkey {
            Err(Counter::BadQkey)
        } else {
            Ok(())
        }
    }

    fn slow_down(&mut self, now: Instant) {
        match self.service {
            Service::Reliable | Service::Extended => {
                self.requester.congested(&self.tuning);
                self.responder.congested(now);
            }
            // Without acknowledgements there is no window to shrink.
            _ => self.pause(now),
        }
    }

    fn transmit(
        &mut self,
        now: Instant,
        budget: &mut u32,
        host: &mut impl Sender,
    ) -> Result<(), Stop> {
        let state = self.state;
        if mem::take(&mut self.session.cnp_owed) && state != State::Error {
            let cnp = Header::new(Opcode::CONGESTION, self.attributes.peer, Psn::new(0));
            // One that finds no buffer is not worth keeping: the next mark brings another.
            if host.transmit(&cnp, Payload::None, 1).is_ok() {
                host.count(Counter::CnpSent);
            }
        }

        let is_lone_ack = self.attributes.ack_may_trail
            && state == State::ReadyToSend
            && self.responder.owes_lone_ack();
        let (rtt, next_psn) = (self.requester.base_rtt(), self.requester.psn());
        let ping_pong = &mut self.session.ping_pong;
        let ack_waits = ping_pong.waits(is_lone_ack, now, rtt, &self.attributes);
        // Only the last packet of a batch may be shorter than the others.
        let requester_first = self.session.requester_first || ack_waits;
        let (requester, responder, mut cx) = self.split(now, *budget, host);
        let mut result = Ok(());
        for requesting in [requester_first, !requester_first] {
            let turn = match (requesting, state) {
                (false, _) if ack_waits && requester.psn() == next_psn => Ok(()),
                (false, _) => responder.pass(&mut cx),
                (true, State::ReadyToSend) => requester.pass(true, &mut cx),
                (true, State::SendQueueDrain) => requester.pass(false, &mut cx),
                (true, _) => Ok(()),
            };
            // A brake has a deadline of its own, and must not hide why the other side stopped.
            if turn != Err(Stop::Paced) {
                result = result.and(turn);
            }
            // The host fetches one page at a time, but the other side may not need any.
            if matches!(turn, Err(Stop::Budget | Stop::Full)) {
                result = turn;
                break;
            }
        }
        let has_sent = mem::replace(budget, cx.budget) != cx.budget;
        if self.requester.psn() != next_psn {
            self.session.ping_pong.note_answer(now, rtt);
            self.responder.note_answer();
        }
        self.session.requester_first = match result {
            Err(Stop::Later) if !has_sent => requester_first,
            Err(Stop::Budget | Stop::Later) => !requester_first,
            _ => false,
        };
        result
    }

    /// Completes the work that the state does not allow.
    fn flush(&mut self, now: Instant, budget: u32, host: &mut impl Host) -> Result<(), Stop> {
        let state = self.state;
        let (requester, responder, mut cx) = self.split(now, budget, host);
        if matches!(state, State::SendQueueError | State::Error) {
            requester.flush(&mut cx)?;
        }
        if state == State::Error {
            responder.flush(&mut cx)?;
        }
        Ok(())
    }

    fn check_requester(&mut self, host: &mut impl Host) {
        if !matches!(self.state, State::ReadyToSend | State::SendQueueDrain) {
            return;
        }
        let Some(failure) = self.requester.failure() else {
            return;
        };
        self.report(failure, host);
        if self.service.is_reliable() {
            self.enter_error(host);
        } else {
            self.state = State::SendQueueError;
            self.session.draining = false;
        }
    }

    fn check_responder(&mut self, host: &mut impl Host) {
        if self.state == State::Error {
            return;
        }
        if let Some(failure) = self.responder.failure(self.session.paused_until.is_some()) {
            self.report(failure, host);
            self.enter_error(host);
        }
    }

    fn check_drained(&mut self, host: &mut impl Host) {
        if self.session.draining && self.requester.is_drained() {
            self.session.draining = false;
            if self.session.notify_drained {
                host.raise(Event::SendQueueDrained);
            }
        }
    }

    fn report(&mut self, failure: Failure, host: &mut impl Host) {
        self.session.last_failure = Some(failure);
        host.failed(failure);
    }

    fn enter_error(&mut self, host: &mut impl Host) {
        if self.state == State::Error {
            return;
        }
        self.state = State::Error;
        self.session.draining = false;
        self.responder.stop(self.service, host);
        host.discard_held(Stream::Responses);
        host.raise(Event::LastReceiveReached);
    }
}
