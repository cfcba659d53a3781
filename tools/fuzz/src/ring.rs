// SPDX-License-Identifier: GPL-2.0

//! An entry of a mapped ring: through the driver's decoding, and then into a queue pair.

use crate::{
    abi::{self, Completion, SendBuffers, SgeList},
    input::Input,
};
use protocol::transport::{Operation, SendRequest, Service, State, Status, MAX_MESSAGE};
use sim::endpoint::{number, Config, Endpoint};

const MEMORY_SIZE: u32 = 2048;

pub(crate) fn run(input: &[u8]) {
    let mut input = Input(input);
    let service = input.pick(&[Service::Reliable, Service::Unreliable, Service::Datagram]);
    let entry = input.take(abi::MAX_SEND_ENTRY);

    let receive = &entry[..entry.len().min(abi::MAX_RECEIVE_ENTRY)];
    if let (_, Some(list)) = abi::decode_receive(receive) {
        total_length(list);
    }

    let send = abi::decode_send(entry, service);
    let length = match send.buffers {
        Some(SendBuffers::Inline(data)) => {
            assert!(data.len() <= abi::MAX_INLINE as usize);
            Ok(data.len() as u64)
        }
        Some(SendBuffers::List(list)) => Ok(total_length(list)),
        None => Err(Status::LocalOperation),
    };
    assert!(
        !matches!(send.fields.operands, abi::Operands::Register(_)),
        "a process asked for a fast registration"
    );
    let (request, opcode) = send.fields.request(service, length, false);
    assert!(request.length <= MAX_MESSAGE);

    let status = execute(request, service);
    if let Operation::Invalid(expected) = request.operation {
        assert!(status == expected && status != Status::Success);
    }
    let completion = Completion::of_send(send.fields.id, opcode, status, request.length);
    let encoded = completion.encode(number(0), false);
    assert!(encoded.starts_with(&send.fields.id.to_ne_bytes()));
}

fn total_length(list: SgeList<'_>) -> u64 {
    assert!(list.iter().len() <= abi::MAX_SGES as usize);
    list.iter().map(|(_, length, _)| u64::from(length)).sum()
}

/// Posts a request to a queue pair whose peer is silent, and returns how it completes.
fn execute(request: SendRequest, service: Service) -> Status {
    let config = Config {
        service,
        send_slots: 1,
        reply_slots: 0,
        memory_size: MEMORY_SIZE as usize,
        ..Config::default()
    };
    let mut endpoint = Endpoint::new(0, &config, 0);
    endpoint.post(request, (request.length <= MEMORY_SIZE).then_some(0));
    endpoint.run(0, 64);
    endpoint.move_to(State::Error);
    endpoint.run(0, 64);
    assert_eq!(endpoint.host.send_completions.len(), 1);
    endpoint.host.send_completions[0].1.status
}

/// Each opcode for each service, with one buffer and with inline data.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    // Offsets in `struct rxe_send_wqe`.
    const OPCODE: usize = 12;
    const LENGTH: usize = 184;
    const SGE_COUNT: usize = 196;
    const FIRST_SGE_LENGTH: usize = 216;

    let mut seeds = Vec::new();
    for service in 0..3 {
        for opcode in 0..16u32 {
            for sges in 0..2u32 {
                let mut entry = vec![0; abi::send_entry_size(2, 0)];
                abi::put(&mut entry, OPCODE, opcode.to_ne_bytes());
                abi::put(&mut entry, LENGTH, 8u32.to_ne_bytes());
                abi::put(&mut entry, SGE_COUNT, sges.to_ne_bytes());
                abi::put(&mut entry, FIRST_SGE_LENGTH, 8u32.to_ne_bytes());
                seeds.push([vec![service], entry].concat());
            }
        }
    }
    seeds
}
