// SPDX-License-Identifier: GPL-2.0

//! The rules of a device, and how often each has fired.

use super::{
    parse::{
        self,
        Command,
        MAX_RULES, //
    },
    rule::When,
    Action,
    Direction,
    Event,
    Occasion,
    Rule,
    Watch, //
};
use crate::abstractions::compat::string::CString;
use crate::driver::{
    observe::Reporter,
    prelude::*, //
};
use crate::wire::Qpn;
use core::fmt;

/// A rule that is in force. It outlasts the tables that edits make, so none of its counts is lost.
pub(super) struct Entry {
    pub(super) rule: Rule,
    line: CString,
    /// The occasions that it has had.
    seen: Atomic<u64>,
    fired: Atomic<u64>,
}

impl Entry {
    fn new(rule: Rule, line: &str) -> Result<Arc<Self>> {
        let entry = Self {
            rule,
            line: CString::try_from_fmt(format_args!("{line}"))?,
            seen: Atomic::new(0),
            fired: Atomic::new(0),
        };
        Ok(Arc::new(entry, GFP_KERNEL)?)
    }

    pub(super) fn note_fired(&self, times: u64) {
        self.fired.add(times, Relaxed);
    }
}

/// The counts are in a comment, so the line can be written back.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.to_str().map_err(|_| fmt::Error)?;
        write!(f, "{line}  # fired {}", self.fired.load(Relaxed))?;
        match self.rule.when {
            When::Now => Ok(()),
            _ => write!(f, " of {}", self.seen.load(Relaxed)),
        }
    }
}

/// The events that are to be raised at once, in order.
type Events = KVec<(Arc<Entry>, Event)>;

#[derive(Default)]
pub(super) struct Table(KVec<Arc<Entry>>);

impl Table {
    /// The rules that `text` makes of `kept`. A line that is refused is logged. Sleeps.
    pub(super) fn edited(
        kept: impl Iterator<Item = Arc<Entry>>,
        text: &[u8],
        has_qp: impl Fn(Qpn) -> bool,
        reporter: &Reporter,
    ) -> Result<(Self, Events)> {
        let (mut entries, mut events) = (KVec::new(), KVec::new());
        for entry in kept {
            entries.push(entry, GFP_KERNEL)?;
        }
        for (number, line) in parse::lines(text) {
            let line = parse::printable_line(line).map_err(|cause| {
                reporter.answer(format_args!(
                    "refused the fault rule in line {number}: {cause}"
                ));
                EINVAL
            })?;
            let refuse = |cause: &dyn fmt::Display, error| {
                reporter.answer(format_args!("refused the fault rule '{line}': {cause}"));
                error
            };
            let command = parse::command(line).map_err(|cause| refuse(&cause, EINVAL))?;
            let Command::Add(rule) = command else {
                entries.clear();
                continue;
            };
            if rule.when == When::Now && !rule.qp.is_none_or(&has_qp) {
                return Err(refuse(&"the device has no such QP", ENOENT));
            }
            // A script may raise an event any number of times.
            let is_repeat = |entry: &&Arc<Entry>| rule.when == When::Now && entry.rule == rule;
            let entry = match entries.iter().find(is_repeat) {
                Some(entry) => entry.clone(),
                None if entries.len() == MAX_RULES => {
                    return Err(refuse(
                        &format_args!("a device can have {MAX_RULES} rules"),
                        ENOSPC,
                    ));
                }
                None => {
                    let entry = Entry::new(rule, line)?;
                    entries.push(entry.clone(), GFP_KERNEL)?;
                    entry
                }
            };
            if let (When::Now, Action::Raise(event)) = (rule.when, rule.action) {
                events.push((entry, event), GFP_KERNEL)?;
            }
        }
        Ok((Self(entries), events))
    }

    pub(super) fn get(&self, index: usize) -> Option<Arc<Entry>> {
        self.0.get(index).cloned()
    }

    /// What its rules wait for.
    pub(super) fn watch(&self) -> Watch {
        let waiting = self.0.iter().filter(|entry| entry.rule.when != When::Now);
        let each = waiting.map(|entry| match entry.rule.action {
            Action::Packet(_, Some(Direction::Tx)) => Watch::TX,
            Action::Packet(_, Some(Direction::Rx)) => Watch::RX,
            Action::Packet(_, None) => Watch::TX.with(Watch::RX),
            Action::FailRequest(_) | Action::Rnr | Action::Raise(_) => Watch::WORK,
            Action::FailVerb(..) => Watch::CALLS,
        });
        each.fold(Watch::default(), Watch::with)
    }

    /// Counts `occasion` for each rule that sees it, and fires the first whose turn it is.
    pub(super) fn judge(&self, qp: Option<Qpn>, occasion: Occasion) -> Option<Action> {
        let mut action = None;
        for entry in self.0.iter().filter(|entry| entry.rule.sees(qp, occasion)) {
            let number = entry.seen.fetch_add(1, Relaxed).wrapping_add(1);
            if action.is_none() && entry.rule.when.includes(number) {
                entry.note_fired(1);
                action = Some(entry.rule.action);
            }
        }
        action
    }
}
