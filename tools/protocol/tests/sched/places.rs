// SPDX-License-Identifier: GPL-2.0

//! The policy, row by row.

use crate::policy::{place, Context, Context::*, Demand, Place, Situation, BULK};

const CONTEXTS: [Context; 5] = [Atomic, Softirq, Task, BhItem, Worker];

fn due() -> Demand {
    Demand {
        is_due: true,
        ..Demand::default()
    }
}

fn packets(bytes: u32) -> Demand {
    Demand {
        has_packets: true,
        bytes,
        ..due()
    }
}

fn spent() -> Demand {
    Demand {
        has_spent_budget: true,
        ..due()
    }
}

fn rc(context: Context, demand: Demand) -> Situation {
    Situation {
        context,
        passes: 0,
        demand,
        is_reliable: true,
        is_worker_late: false,
    }
}

fn every_situation() -> impl Iterator<Item = Situation> {
    let all = CONTEXTS
        .into_iter()
        .flat_map(|context| (0..4).map(move |passes| (context, passes)));
    all.flat_map(|(context, passes)| {
        (0..1 << 10).map(move |bits: u32| {
            let bit = |number: u32| (bits >> number) & 1 == 1;
            let demand = Demand {
                doorbells: u32::from(bit(0)) + 64 * u32::from(bit(9)),
                is_due: bit(1),
                has_packets: bit(2),
                gathers: bit(3),
                bytes: if bit(4) { BULK } else { 0 },
                has_spent_budget: bit(5),
                has_kernel_wqes: bit(8),
            };
            Situation {
                context,
                passes,
                demand,
                is_reliable: bit(6),
                is_worker_late: bit(7),
            }
        })
    })
}

#[test]
fn a_lone_message_is_handled_where_it_turns_up() {
    assert_eq!(
        place(&rc(
            Task,
            Demand {
                doorbells: 1,
                ..due()
            }
        )),
        Some(Place::Here)
    );
    assert_eq!(place(&rc(Softirq, packets(BULK - 1))), Some(Place::Here));
    assert_eq!(
        place(&Situation {
            passes: 1,
            ..rc(Task, packets(20))
        }),
        Some(Place::Here)
    );
}

#[test]
fn a_stream_goes_to_the_worker() {
    for context in [Softirq, Task, BhItem] {
        assert_eq!(place(&rc(context, packets(BULK))), Some(Place::Worker));
        assert_eq!(place(&rc(context, spent())), Some(Place::Worker));
    }
}

#[test]
fn so_do_many_short_requests_once_they_are_due() {
    let many = |is_due| Demand {
        doorbells: 16,
        is_due,
        ..Demand::default()
    };
    assert_eq!(place(&rc(Softirq, many(true))), Some(Place::Worker));
    assert_eq!(place(&rc(Task, many(false))), Some(Place::Timer));
}

#[test]
fn more_packets_gather_in_a_softirq() {
    let demand = Demand {
        gathers: true,
        ..packets(1024)
    };
    assert_eq!(place(&rc(Softirq, demand)), Some(Place::Softirq));
    assert_eq!(place(&rc(Atomic, demand)), Some(Place::Softirq));
    assert_eq!(place(&rc(BhItem, demand)), Some(Place::Here));
}

#[test]
fn an_unreliable_stream_still_receives_on_its_senders_cpu() {
    let demand = Demand {
        has_packets: true,
        ..spent()
    };
    let situation = Situation {
        is_reliable: false,
        ..rc(Softirq, demand)
    };
    assert_eq!(place(&situation), Some(Place::Softirq));
    assert_eq!(
        place(&Situation {
            context: BhItem,
            ..situation
        }),
        Some(Place::Here)
    );
}

#[test]
fn the_doorbells_of_a_burst_wait_for_the_timer() {
    let demand = Demand {
        doorbells: 5,
        ..Demand::default()
    };
    assert_eq!(place(&rc(Task, demand)), Some(Place::Timer));
}

#[test]
fn whatever_is_wanted_gets_a_place_and_nothing_else_does() {
    for situation in every_situation() {
        let is_wanted = situation.demand.is_due || situation.demand.doorbells > 0;
        assert_eq!(place(&situation).is_some(), is_wanted, "{situation:?}");
        assert!(
            !situation.demand.is_due || place(&situation) != Some(Place::Timer),
            "{situation:?}"
        );
    }
}

#[test]
fn no_pass_runs_in_atomic_context_or_keeps_a_visitor_for_long() {
    for situation in every_situation().filter(|it| it.context == Atomic || it.passes >= 2) {
        assert_ne!(place(&situation), Some(Place::Here), "{situation:?}");
    }
}

#[test]
fn nothing_waits_for_a_worker_that_is_late() {
    for situation in every_situation().filter(|it| it.is_worker_late) {
        assert_ne!(place(&situation), Some(Place::Worker), "{situation:?}");
    }
}
