// SPDX-License-Identifier: GPL-2.0

//! Faults on demand: the rules of one device, and the failures that they have left on it.
//!
//! This folder only decides. `qp` and `verbs` ask it at each [`Occasion`], and do what it says.

mod names;
mod orders;
mod parse;
mod rule;
mod table;

pub(crate) use orders::Orders;
pub(crate) use rule::{
    Action,
    Class,
    Direction,
    Event,
    Fate,
    Occasion,
    Rule,
    Verb, //
};

use crate::abstractions::{
    context,
    time::{
        self,
        Expire,
        Timer, //
    }, //
};
use crate::driver::{
    observe::Reporter,
    prelude::*, //
};
use crate::wire::Qpn;
use core::{
    fmt,
    mem, //
};
use table::Table;

/// What is worth asking about. Without faults it is empty, and a pass looks no further.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Watch(u32);

impl Watch {
    pub(crate) const TX: Self = Self(1);
    pub(crate) const RX: Self = Self(1 << 1);
    /// Work requests, and messages that ask for one.
    pub(crate) const WORK: Self = Self(1 << 2);
    const CALLS: Self = Self(1 << 3);
    /// An event that fails QPs has been raised at some time.
    pub(crate) const EVENTS: Self = Self(1 << 4);
    /// That event was `DEVICE_FATAL`.
    pub(crate) const DEAD: Self = Self(1 << 6);
    /// A QP adds this for reasons of its own, so that one test finds those too.
    pub(crate) const OWN: Self = Self(1 << 5);

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline]
    pub(crate) const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The device that suffers the faults.
pub(crate) trait Victim: Send + Sync {
    /// Takes note that [`Injector::is_port_down`] has changed. Does not sleep.
    fn port_changed(self: Arc<Self>);

    /// Has every QP do a pass, and reports that the device has failed if it `has_failed` just now.
    /// Does not sleep.
    fn alert_qps(self: Arc<Self>, has_failed: bool);

    /// Whether it has the QP `number`.
    fn has_qp(&self, number: Qpn) -> bool;

    /// Tells each QP that `rule` is for to raise `event`, and returns their number. Sleeps.
    fn order(&self, rule: &Rule, event: Event) -> u64;
}

struct State {
    rules: Table,
    is_port_down: bool,
    /// When the port comes up by itself.
    port_returns: Option<u64>,
    is_dead: bool,
    has_raised: bool,
}

/// Both refer to the injector.
type Attachment = (Arc<dyn Victim>, Pin<KBox<Timer<Injector>>>);

/// The faults of one device.
#[pin_data]
pub(crate) struct Injector {
    /// The [`Watch`] that `state` calls for.
    watch: Atomic<u32>,
    reporter: Arc<Reporter>,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    attachment: SpinLockBh<Option<Attachment>>,
    /// Held while the rules are edited or listed.
    #[pin]
    writer: Mutex<()>,
}

impl Injector {
    pub(crate) fn new(reporter: Arc<Reporter>) -> Result<Arc<Self>> {
        let state = State {
            rules: Table::default(),
            is_port_down: false,
            port_returns: None,
            is_dead: false,
            has_raised: false,
        };
        let injector = pin_init!(Self {
            watch: Atomic::new(0),
            reporter,
            state <- new_spinlock_irq!(state),
            attachment <- new_spinlock_bh!(None),
            writer <- new_mutex!(()),
        });
        Arc::pin_init(injector, GFP_KERNEL)
    }

    /// Has events reach `victim`, until [`detach`](Self::detach) is called.
    pub(crate) fn attach(self: &Arc<Self>, victim: Arc<dyn Victim>) -> Result {
        let timer = KBox::pin_init(Timer::new(self.clone()), GFP_KERNEL)?;
        *self.attachment.lock() = Some((victim, timer));
        Ok(())
    }

    /// Lets go of the victim. It waits for the timer.
    pub(crate) fn detach(&self) {
        let attachment = self.attachment.lock().take();
        drop(attachment);
    }

    #[inline]
    pub(crate) fn watch(&self) -> Watch {
        Watch(self.watch.load(Relaxed))
    }

    pub(crate) fn is_port_down(&self) -> bool {
        self.state.lock().is_port_down
    }

    /// Whether `DEVICE_FATAL` has been raised.
    pub(crate) fn is_dead(&self) -> bool {
        self.watch().has(Watch::DEAD)
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *self.state.lock();
        let outcome = change(state);
        let mut watch = state.rules.watch();
        for (holds, more) in [
            (
                state.is_port_down || state.is_dead,
                Watch::TX.with(Watch::RX),
            ),
            (state.is_dead, Watch::CALLS.with(Watch::DEAD)),
            (state.has_raised, Watch::EVENTS),
        ] {
            watch = if holds { watch.with(more) } else { watch };
        }
        self.watch.store(watch.0, Relaxed);
        outcome
    }

    /// Counts `occasion` on `qp`, and says what the first rule that fires at it does.
    pub(crate) fn judge(&self, qp: Qpn, occasion: Occasion) -> Option<Action> {
        let state = self.state.lock();
        if matches!(occasion, Occasion::Packet(..)) && (state.is_port_down || state.is_dead) {
            return Some(Action::Packet(Fate::Drop, None));
        }
        state.rules.judge(Some(qp), occasion)
    }

    /// Fails if this call of `verb`, which may concern a `qp`, is to. Works in any context.
    #[inline]
    pub(crate) fn check(&self, verb: Verb, qp: Option<Qpn>) -> Result {
        match self.watch().has(Watch::CALLS) {
            true => self.judge_call(verb, qp),
            false => Ok(()),
        }
    }

    #[cold]
    fn judge_call(&self, verb: Verb, qp: Option<Qpn>) -> Result {
        let state = self.state.lock();
        ensure(!state.is_dead, EIO)?;
        let Some(Action::FailVerb(_, errno)) = state.rules.judge(qp, Occasion::Call(verb)) else {
            return Ok(());
        };
        drop(state);
        if !context::are_interrupts_off() {
            let name = names::VERBS.word(verb);
            self.reporter.log(format_args!(
                "a fault rule failed {name} with errno {errno}"
            ));
        }
        Err(Error::from_errno(i32::from(errno).wrapping_neg()))
    }

    /// Does the device's part in `event`. That of a QP is left to the QP. Does not sleep.
    pub(crate) fn raise(&self, event: Event) {
        // This lock keeps the reports in the order of the changes.
        let attachment = self.attachment.lock();
        let Some((victim, timer)) = &*attachment else {
            return;
        };
        let was_dead = self.change(|state| {
            state.has_raised |= event.is_of_qp() || event == Event::DeviceFatal;
            match event {
                Event::PortDown(time) => {
                    state.is_port_down = true;
                    state.port_returns = time.map(|time| time::now().saturating_add(time));
                    state.port_returns.inspect(|&due| timer.start(due));
                }
                Event::PortUp => (state.is_port_down, state.port_returns) = (false, None),
                _ => {}
            }
            let is_dead = state.is_dead || event == Event::DeviceFatal;
            mem::replace(&mut state.is_dead, is_dead)
        });
        let name = names::EVENTS.word(match event {
            Event::PortDown(_) => Event::PortDown(None),
            event => event,
        });
        self.reporter
            .log(format_args!("a fault rule raised {name}"));
        match event {
            Event::PortDown(_) | Event::PortUp => victim.clone().port_changed(),
            Event::DeviceFatal => victim.clone().alert_qps(!was_dead),
            Event::QpFatal | Event::CqError | Event::SrqError => {}
        }
    }

    /// Has every QP look for what has failed. Does not sleep.
    pub(crate) fn alert_qps(&self) {
        if let Some((victim, _)) = &*self.attachment.lock() {
            victim.clone().alert_qps(false);
        }
    }

    /// Writes each rule, with how often it has fired.
    pub(crate) fn show(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        let _settled = self.writer.lock();
        self.entries()
            .try_for_each(|entry| writeln!(out, "{}", *entry))
    }

    fn entries(&self) -> impl Iterator<Item = Arc<table::Entry>> + '_ {
        (0..parse::MAX_RULES).map_while(|index| self.state.lock().rules.get(index))
    }

    /// Carries out all of the commands in `text`, or else none, and logs why.
    pub(crate) fn obey(&self, text: &[u8]) -> Result {
        let _writer = self.writer.lock();
        let victim = self
            .attachment
            .lock()
            .as_ref()
            .map(|(victim, _)| victim.clone());
        let victim = victim.ok_or(ENODEV)?;
        let has_qp = |number| victim.has_qp(number);
        let (rules, events) = Table::edited(self.entries(), text, has_qp, &self.reporter)?;
        let _old = self.change(|state| mem::replace(&mut state.rules, rules));
        for (entry, event) in events {
            self.raise(event);
            entry.note_fired(match event.is_of_qp() {
                true => victim.order(&entry.rule, event),
                false => 1,
            });
        }
        Ok(())
    }
}

impl Expire for Injector {
    fn expire(this: &Arc<Self>) {
        let due = this.state.lock().port_returns;
        if due.is_some_and(|due| due <= time::now()) {
            this.raise(Event::PortUp);
        }
    }
}
