// SPDX-License-Identifier: GPL-2.0

//! An entry of a mapped ring: through the driver's decoding, and then into a queue pair.

use crate::{
    input::Input,
    uapi::{
        self,
        layout::{Plain, SendEntry, Sge},
        Cqe, Tail,
    },
};
use protocol::transport::{
    Operation, SendCompletion, SendWqe, Service, State, Status, MAX_MESSAGE,
};
use protocol::wire::Srqn;
use sim::endpoint::{number, Config, Endpoint};

const MEMORY_SIZE: u32 = 2048;

pub(crate) fn run(input: &[u8]) {
    let mut input = Input(input);
    let service = input.pick(&[
        Service::Reliable,
        Service::Unreliable,
        Service::Datagram,
        Service::Extended,
    ]);
    let bytes = input.take(size_of::<SendEntry>() + uapi::MAX_INLINE as usize);
    let (entry, tail) = (
        SendEntry::read(bytes),
        bytes.get(size_of::<SendEntry>()..).unwrap_or(&[]),
    );

    let fields = entry.fields(service);
    let length = match entry.tail() {
        Tail::Inline(length) => (length as usize <= tail.len()).then_some(length.into()),
        Tail::List(count) => {
            let list = tail.get(..count as usize * size_of::<Sge>());
            list.map(|list| {
                list.chunks(size_of::<Sge>())
                    .map(|sge| u64::from(Sge::read(sge).length))
                    .sum()
            })
        }
    };
    assert!(
        !matches!(fields.operands, uapi::Operands::Register(_)),
        "a process asked for a fast registration"
    );
    let srq = entry.remote_srq();
    assert!(srq.is_none_or(|srq| srq.get() == entry.reserved));
    let length = length.filter(|_| service != Service::Extended || srq.is_some());
    let (request, opcode) = fields.wqe(service, length.ok_or(Status::LocalOperation), false);
    assert!(request.length <= MAX_MESSAGE);

    let status = execute(request, srq.unwrap_or_default(), service);
    if let Operation::Invalid(expected) = request.operation {
        assert!(status == expected && status != Status::Success);
    }
    let cqe = Cqe::of_send(
        entry.wr_id,
        opcode,
        SendCompletion {
            status,
            length: request.length,
        },
    );
    assert!(cqe
        .encode(number(0))
        .starts_with(&entry.wr_id.to_ne_bytes()));
}

/// Posts a request to a queue pair whose peer is silent, and returns how it completes.
fn execute(request: SendWqe, srq: Srqn, service: Service) -> Status {
    let config = Config {
        service,
        send_slots: 1,
        reply_slots: 0,
        memory_size: MEMORY_SIZE as usize,
        ..Config::default()
    };
    let mut endpoint = Endpoint::new(0, &config, 0);
    endpoint.post_for(srq, request, (request.length <= MEMORY_SIZE).then_some(0));
    endpoint.run(0, 64);
    endpoint.move_to(State::Error);
    endpoint.run(0, 64);
    assert_eq!(endpoint.host.send_completions.len(), 1);
    endpoint.host.send_completions[0].1.status
}

/// Each opcode for each service, with one buffer and with inline data.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for service in 0..4 {
        for opcode in 0..16u32 {
            for sges in 0..2u32 {
                let mut fields = SendEntry {
                    opcode,
                    ..Plain::read(&[])
                };
                (fields.dma.length, fields.dma.num_sge) = (8, sges);
                let mut entry = vec![0; size_of::<SendEntry>() + 2 * size_of::<Sge>()];
                fields.write(&mut entry);
                Sge {
                    addr: 0,
                    length: 8,
                    lkey: 0,
                }
                .write(&mut entry[size_of::<SendEntry>()..]);
                seeds.push([vec![service], entry].concat());
            }
        }
    }
    seeds
}
