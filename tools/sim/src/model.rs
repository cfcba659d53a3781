// SPDX-License-Identifier: GPL-2.0

//! The program on one endpoint: it posts a workload, and checks each completion against it.

use crate::{
    endpoint::Endpoint,
    host::SimHost,
    workload::{Workload, EXPOSED},
};
use protocol::transport::{Operation, Status};

/// What the network and the scenario allow to go differently from the workload.
#[derive(Clone, Copy)]
pub(crate) struct Licence {
    /// Messages may be lost, repeated or reordered, though never changed.
    pub(crate) unreliable: bool,
    /// A request may complete before it arrives.
    pub(crate) unacknowledged: bool,
    /// The connection may fail, and flush what is left.
    pub(crate) failure: bool,
}

pub(crate) struct Program {
    pub(crate) workload: Workload,
    licence: Licence,
    posted: usize,
    completed: usize,
    receives_posted: usize,
    received: usize,
    /// A request has not succeeded, so no later one may.
    broken: bool,
}

/// Adds a buffer to a host's memory.
fn allocate(host: &mut SimHost, length: usize) -> usize {
    let start = host.memory.len();
    host.memory.resize(start + length, 0xee);
    start
}

impl Program {
    pub(crate) fn new(workload: Workload, licence: Licence) -> Self {
        Self {
            workload,
            licence,
            posted: 0,
            completed: 0,
            receives_posted: 0,
            received: 0,
            broken: false,
        }
    }

    pub(crate) fn has_posted_all(&self, peer: &Workload) -> bool {
        self.posted == self.workload.steps.len() && self.receives_posted == peer.deliveries.len()
    }

    pub(crate) fn has_completed_all(&self) -> bool {
        self.completed == self.workload.steps.len()
    }

    pub(crate) fn post_sends(&mut self, endpoint: &mut Endpoint, count: usize) {
        for step in self.workload.steps[self.posted..].iter().take(count) {
            let buffer = match (&step.result, step.fails) {
                (Some(result), _) => Some(allocate(&mut endpoint.host, result.len())),
                (_, Some(Status::LocalProtection | Status::WindowBind)) => None,
                _ => Some(step.source),
            };
            endpoint.post_for(step.srq, step.request, buffer);
            self.posted += 1;
        }
    }

    pub(crate) fn post_receives(&mut self, endpoint: &mut Endpoint, peer: &Workload, count: usize) {
        let sizes = peer.deliveries.iter().map(|delivery| delivery.bytes.len());
        // Where messages are lost, any of them may meet any receive.
        let least = sizes.max().filter(|_| self.licence.unreliable);
        for delivery in peer.deliveries[self.receives_posted..].iter().take(count) {
            let size = least.unwrap_or(delivery.bytes.len());
            let buffer = allocate(&mut endpoint.host, size);
            endpoint.post_receive_to(delivery.srq, Some(buffer), Some(size as u32));
            self.receives_posted += 1;
        }
    }

    /// Checks the send completions that have come since the last call.
    pub(crate) fn check_sends(&mut self, host: &mut SimHost, peer: &SimHost) {
        while let Some((work, completion)) = host.send_completions.pop_front() {
            let id = work.id;
            assert_eq!(id, self.completed, "a request completed out of turn");
            self.completed += 1;
            let step = &self.workload.steps[id];
            let status = completion.status;
            if status != Status::Success {
                assert!(self.licence.failure, "request {id} failed: {status:?}");
                // A NAK can be lost, and a failed peer does not repeat it.
                let excused = [Status::Flushed, Status::RetryExceeded].contains(&status);
                assert!(
                    excused || step.fails == Some(status),
                    "request {id}: {status:?}"
                );
                self.broken = true;
                continue;
            }

            assert!(
                !self.broken && step.fails.is_none(),
                "request {id} must fail"
            );
            assert_eq!(completion.length, step.request.length);
            if let (Some(result), Some(buffer)) = (&step.result, work.buffer) {
                let found = &host.memory[buffer..buffer + result.len()];
                assert!(found == result, "request {id} has a wrong result");
            }
            let (due, done) = (step.effects, peer.effects);
            assert!(
                self.licence.unacknowledged
                    || (done.bytes_written >= due.bytes_written
                        && done.operations >= due.operations
                        && done.receives >= due.receives),
                "request {id} completed before it was executed"
            );
        }
    }

    /// Checks the receive completions that have come since the last call.
    pub(crate) fn check_receives(&mut self, host: &mut SimHost, peer: &Workload) {
        while let Some((receive, completion)) = host.receive_completions.pop_front() {
            let id = receive.id;
            assert_eq!(id, self.received, "a receive completed out of turn");
            self.received += 1;
            if completion.status == Status::Flushed && self.licence.failure {
                continue;
            }
            let candidates = if self.licence.unreliable {
                &peer.deliveries[..]
            } else {
                &peer.deliveries[id..=id]
            };
            let memory = &host.memory[receive.buffer.unwrap()..];
            assert!(
                candidates
                    .iter()
                    .any(|sent| sent.completion == completion && memory.starts_with(&sent.bytes)),
                "receive {id} holds what was not sent: {completion:?}"
            );
        }
    }

    /// Checks that all the work is done, and what it has done to the peer.
    pub(crate) fn check_work(&self, host: &SimHost, peer: &SimHost) {
        let steps = &self.workload.steps;
        assert_eq!(self.completed, steps.len(), "requests have stalled");

        let is_local = |&id: &usize| matches!(steps[id].request.operation, Operation::Local { .. });
        let locals: Vec<_> = (0..steps.len()).filter(is_local).collect();
        assert!(
            locals.starts_with(&host.executed_locally)
                && (self.broken || locals == host.executed_locally),
            "local requests were not executed once each"
        );

        if let Some(step) = steps.iter().find(|step| step.fails.is_some()) {
            assert!(
                peer.effects.bytes_written <= step.effects.bytes_written
                    && peer.effects.operations <= step.effects.operations,
                "requests were executed after one that failed"
            );
        }
        if !self.licence.failure && !self.licence.unreliable {
            let effects = steps.last().map(|step| step.effects).unwrap_or_default();
            assert_eq!(
                peer.effects, effects,
                "requests were not executed once each"
            );
            assert!(
                peer.memory[EXPOSED] == self.workload.remote,
                "memory is wrong"
            );
            assert_eq!(host.in_progress(), 0);
            assert_eq!(host.failures, []);
        }
    }
}
