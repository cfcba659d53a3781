// SPDX-License-Identifier: GPL-2.0

//! A device's file of fault rules, and what the device does when they strike it.

use super::Device;
use crate::abstractions::{
    debugfs::{
        File,
        Folder,
        Text, //
    }, //
};
use crate::driver::{
    inject::{
        Event,
        Injector,
        Rule,
        Verb,
        Victim, //
    },
    prelude::*, //
};
use crate::wire::Qpn;
use core::fmt;

impl Text for Injector {
    fn show(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        self.show(out)
    }

    fn store(&self, text: &[u8]) -> Result {
        self.obey(text)
    }
}

/// Lets root set a device's rules, until it is dropped. That sleeps.
pub(super) struct Controls {
    file: Option<File<Injector>>,
    injector: Arc<Injector>,
}

impl Controls {
    /// Creates `name/faults` in the driver's `folder`.
    pub(super) fn new(device: &Arc<Device>, name: &CStr, folder: &Arc<Folder>) -> Result<Self> {
        let injector = device.port.injector.clone();
        injector.attach(device.clone())?;
        let mut controls = Self {
            file: None,
            injector,
        };
        let folder = Folder::new(name, Some(folder))?;
        controls.file = Some(File::new(c"faults", folder, controls.injector.clone())?);
        Ok(controls)
    }
}

impl Drop for Controls {
    fn drop(&mut self) {
        self.file = None;
        self.injector.detach();
    }
}

impl Device {
    /// Fails if a rule is due for this call of `verb`, or the device has failed.
    #[inline]
    pub(in crate::driver::verbs) fn admit(&self, verb: Verb) -> Result {
        self.port.injector.check(verb, None)
    }

    /// Has every QP do a pass. Sleeps.
    pub(super) fn kick_qps(&self) {
        let qps = self.stack.network.directory.qps_of(&self.port);
        qps.for_each(|(_, qp)| qp.task.kick_later());
    }
}

impl Victim for Device {
    fn port_changed(self: Arc<Self>) {
        if let Some(netdev) = self.port.netdev() {
            self.follow(&netdev);
        }
    }

    fn alert_qps(self: Arc<Self>, has_failed: bool) {
        if has_failed {
            let core = self.reporter().core.lock();
            if let Some(core) = core.as_ref().and_then(|core| core.registered()) {
                core.report_failure();
            };
        }
        self.kick_qps_later();
    }

    fn has_qp(&self, number: Qpn) -> bool {
        let qp = self.stack.network.directory.find_qp(&self.port, number);
        qp.is_some_and(|qp| Arc::ptr_eq(&qp.port, &self.port))
    }

    fn order(&self, rule: &Rule, event: Event) -> u64 {
        let qps = self.stack.network.directory.qps_of(&self.port);
        let qps = qps.filter(|(number, qp)| {
            rule.is_for(Some(*number)) && (event != Event::SrqError || qp.has_srq)
        });
        qps.fold(0, |count, (_, qp)| {
            qp.orders.give(event);
            qp.task.kick_later();
            count.saturating_add(1)
        })
    }
}
