// SPDX-License-Identifier: GPL-2.0

//! Where a QP's next pass runs. It is a pure function, which the host's tests compile too.

/// The bytes that are worth a thread switch, which costs about as much as checksumming them.
pub(crate) const BULK: u32 = 32 << 10;

/// The short requests that cost as much as that.
const BULK_DOORBELLS: u32 = 16;

/// The passes that a visitor does before it goes back to its own work: one to send, and one for an
/// answer that comes at once.
const MAX_PASSES: u8 = 2;

/// Who asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Context {
    /// It cannot do a pass: interrupts are off, or it holds one of our locks.
    Atomic,
    /// A softirq that is not ours, or a task that has disabled them.
    Softirq,
    Task,
    /// The QP's own BH work item.
    BhItem,
    /// The QP's own worker.
    Worker,
}

/// What waits for the next pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    /// Doorbells that have rung.
    pub(crate) doorbells: u32,
    /// There is more than the doorbells of a burst.
    pub(crate) is_due: bool,
    pub(crate) has_packets: bool,
    /// More is likely to gather by the end of this round of softirqs.
    pub(crate) gathers: bool,
    /// The bytes that an RC QP has to take, or that packets will let it send.
    pub(crate) bytes: u32,
    /// The last pass ran out of budget for sending.
    pub(crate) has_spent_budget: bool,
    /// A kernel consumer has posted. It never waits by polling, and may have more to submit.
    pub(crate) has_kernel_wqes: bool,
}

/// All that the choice depends on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) context: Context,
    /// The passes that the one who asks has just done.
    pub(crate) passes: u8,
    pub(crate) demand: Demand,
    pub(crate) is_reliable: bool,
    /// The worker was called long ago, and has not run.
    pub(crate) is_worker_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Here and now. A short, lone message meets no thread switch.
    Here,
    /// In a BH work item on this CPU.
    Softirq,
    /// In a thread on any CPU, so that each end of a stream can have one.
    Worker,
    /// When the timer expires, unless the batch is full before.
    Timer,
}

/// Where the next pass runs, if one is wanted.
pub(crate) fn place(situation: &Situation) -> Option<Place> {
    let Situation {
        context,
        passes,
        demand,
        ..
    } = *situation;
    let is_stream = demand.has_spent_budget || demand.bytes >= BULK;
    let wants_thread = is_stream
        || demand.has_kernel_wqes
        || (demand.is_due && demand.doorbells >= BULK_DOORBELLS);
    let has_just_begun = passes == 0 && matches!(context, Context::BhItem | Context::Worker);
    // Nothing but the wait for its receiver holds back a UC or UD sender on this machine.
    let must_receive = demand.has_packets && !situation.is_reliable;
    let may_use_worker = !situation.is_worker_late && !must_receive;

    Some(match context {
        _ if !demand.is_due && demand.doorbells == 0 => return None,
        Context::Worker if has_just_begun => Place::Here,
        _ if wants_thread && may_use_worker => Place::Worker,
        Context::BhItem if has_just_begun => Place::Here,
        Context::Atomic if !demand.gathers && may_use_worker => Place::Worker,
        Context::Atomic => Place::Softirq,
        _ if demand.gathers || is_stream => Place::Softirq,
        _ if !demand.is_due => Place::Timer,
        _ if passes >= MAX_PASSES => Place::Softirq,
        _ => Place::Here,
    })
}
