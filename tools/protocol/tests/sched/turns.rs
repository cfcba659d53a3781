// SPDX-License-Identifier: GPL-2.0

//! The schedule, over time.

use crate::{
    policy::{Context, BULK},
    schedule::{Outcome, Packets, Reason, Schedule, Step, WORKER_GRACE},
};

/// What a pass takes, and what lies between two doorbells.
const PASS_NS: u64 = 5000;
const DOORBELL_NS: u64 = 300;

fn bulk() -> Reason {
    Reason::Packets(Packets {
        bytes: BULK,
        ..Packets::default()
    })
}

fn sent(bytes: u32) -> Outcome {
    Outcome {
        wqes: 1,
        wqe_bytes: bytes,
        sent: bytes,
        ..Outcome::default()
    }
}

/// Posts WQEs of `bytes` without a pause, and returns how many shared each pass.
fn post(count: u32, bytes: u32, cq_mark: impl Fn(u32) -> Option<u32>) -> Vec<u32> {
    post_with_gaps(count, bytes, cq_mark, |_| DOORBELL_NS)
}

fn post_with_gaps(
    count: u32,
    bytes: u32,
    cq_mark: impl Fn(u32) -> Option<u32>,
    gap_before: impl Fn(u32) -> u64,
) -> Vec<u32> {
    let (mut schedule, mut now, mut waiting, mut passes) = (Schedule::new(true), 0, 0, Vec::new());
    let mut timer = None;
    let mut number = 0;
    while number < count {
        let next_doorbell = now + gap_before(number);
        let mut step = if let Some(expiry) = timer.take_if(|timer| *timer < next_doorbell) {
            now = now.max(expiry);
            schedule.kick(Reason::Timer, Context::Softirq, now)
        } else {
            let reason = Reason::Doorbell(cq_mark(number));
            (now, waiting, number) = (next_doorbell, waiting + 1, number + 1);
            schedule.kick(reason, Context::Task, now)
        };
        timer = schedule.timer_to_set().or(timer);
        if step == Step::QueueWorker {
            step = schedule.start(Context::Worker, false, now);
        }
        if step == Step::Pass {
            now += PASS_NS;
            let outcome = Outcome {
                wqes: waiting,
                ..sent(waiting * bytes)
            };
            assert_eq!(
                schedule.finish(&outcome, Context::Task, false, now),
                Step::Nothing
            );
            passes.push(std::mem::take(&mut waiting));
        }
    }
    assert!(waiting == 0 || timer.is_some(), "a doorbell is lost");
    passes
}

#[test]
fn the_fourth_early_doorbell_starts_a_burst() {
    let passes = post(200, 64, |_| None);
    assert_eq!(passes[..4], [1; 4]);
    assert!(
        passes[4..]
            .iter()
            .all(|&shared| u64::from(shared) >= PASS_NS / DOORBELL_NS),
        "{passes:?}"
    );
}

#[test]
fn a_full_batch_does_not_wait() {
    assert_eq!(post(20, 32 << 10, |_| None)[4..], [4; 4]);
    assert_eq!(post(20, 128 << 10, |_| None), [1; 20]);
}

#[test]
fn a_burst_survives_a_poster_that_is_preempted_after_each_batch() {
    let gap = |number| match number {
        8.. if number % 4 == 0 => 10 * PASS_NS,
        _ => DOORBELL_NS,
    };
    assert_eq!(post_with_gaps(24, 32 << 10, |_| None, gap)[4..], [4; 5]);
}

#[test]
fn a_burst_ends_when_its_poster_stays_slow() {
    let gap = |number| {
        if number < 8 {
            DOORBELL_NS
        } else {
            10 * PASS_NS
        }
    };
    let passes = post_with_gaps(20, 32 << 10, |_| None, gap);
    assert!(passes.ends_with(&[1; 8]), "{passes:?}");
}

#[test]
fn a_poster_that_empties_its_cq_never_waits() {
    assert_eq!(post(200, 64, Some), [1; 200]);
}

#[test]
fn a_cq_that_stays_empty_is_no_sign_of_catching_up() {
    assert!(post(200, 64, |_| Some(0)).len() < 20);
}

#[test]
fn a_kernel_consumers_posts_share_a_worker() {
    let mut schedule = Schedule::new(true);
    let steps = [0, 1].map(|now| schedule.kick(Reason::KernelPost, Context::Task, now));
    assert_eq!(steps, [Step::QueueWorker, Step::Nothing]);
    assert_eq!(schedule.start(Context::Worker, false, 2), Step::Pass);
}

/// Where the second packet of each message is taken, if they arrive one by one.
fn second_steps<const N: usize>(lengths: [u32; N]) -> [Step; N] {
    const MTU: u32 = 1024;
    let mut schedule = Schedule::new(true);
    let mut receive = |is_partial| {
        let packets = Packets {
            bytes: MTU,
            is_request: true,
            is_partial,
        };
        let step = schedule.kick(Reason::Packets(packets), Context::Softirq, 0);
        let context = match step {
            Step::QueueWorker => Context::Worker,
            Step::QueueBhItem => Context::BhItem,
            _ => Context::Softirq,
        };
        assert!(step == Step::Pass || schedule.start(context, false, 0) == Step::Pass);
        schedule.finish(&Outcome::default(), context, false, 0);
        step
    };
    lengths.map(|length| {
        let steps: Vec<_> = (1..=length / MTU)
            .map(|number| receive(number * MTU < length))
            .collect();
        steps[1]
    })
}

#[test]
fn a_message_is_taken_to_be_as_long_as_the_last() {
    use Step::{QueueBhItem, QueueWorker};
    assert_eq!(
        second_steps([BULK, BULK, 4096, 4096]),
        [QueueBhItem, QueueWorker, QueueWorker, QueueBhItem]
    );
}

#[test]
fn a_kick_during_a_pass_brings_another() {
    let mut schedule = Schedule::new(true);
    assert_eq!(schedule.kick(Reason::Other, Context::Task, 0), Step::Pass);
    assert_eq!(
        schedule.kick(Reason::Drained, Context::Atomic, 1),
        Step::Nothing
    );
    assert!(schedule.is_busy());
    assert_eq!(
        schedule.finish(&Outcome::default(), Context::Task, false, 2),
        Step::QueueBhItem
    );
    assert_eq!(schedule.start(Context::BhItem, false, 3), Step::Pass);
    assert_eq!(
        schedule.finish(&Outcome::default(), Context::BhItem, false, 4),
        Step::Nothing
    );
    assert!(!schedule.is_busy());
}

#[test]
fn a_sender_stays_on_its_cpu_until_its_packets_have_been_received() {
    let mut schedule = Schedule::new(true);
    assert_eq!(
        schedule.kick(Reason::Other, Context::Softirq, 0),
        Step::Pass
    );
    let more = Outcome {
        has_spent_budget: true,
        ..sent(BULK)
    };
    assert_eq!(
        schedule.finish(&more, Context::Softirq, false, 1),
        Step::QueueBhItem
    );
    assert_eq!(
        schedule.kick(Reason::Doorbell(None), Context::Task, 2),
        Step::Nothing
    );
    assert_eq!(schedule.start(Context::BhItem, true, 3), Step::QueueBhItem);
    assert_eq!(schedule.start(Context::BhItem, false, 4), Step::QueueWorker);
}

#[test]
fn a_flood_does_not_keep_it_there_for_ever() {
    let mut schedule = Schedule::new(true);
    assert_eq!(schedule.kick(Reason::Other, Context::Task, 0), Step::Pass);
    assert_eq!(
        schedule.finish(&sent(64), Context::Task, true, 1),
        Step::QueueBhItem
    );
    assert!((0..100).any(|_| schedule.start(Context::BhItem, true, 2) == Step::Nothing));
    assert!(!schedule.is_busy());
}

#[test]
fn softirqs_relieve_a_starved_worker_until_it_runs() {
    let mut schedule = Schedule::new(true);
    assert_eq!(
        schedule.kick(bulk(), Context::Softirq, 0),
        Step::QueueWorker
    );
    assert_eq!(schedule.timer_to_set(), Some(WORKER_GRACE));
    assert_eq!(schedule.kick(bulk(), Context::Softirq, 1), Step::Nothing);
    for reason in [Reason::Timer, bulk()] {
        assert_eq!(
            schedule.kick(reason, Context::Softirq, WORKER_GRACE),
            Step::QueueBhItem
        );
        assert_eq!(
            schedule.start(Context::BhItem, false, WORKER_GRACE),
            Step::Pass
        );
        assert_eq!(
            schedule.finish(&Outcome::default(), Context::BhItem, false, WORKER_GRACE),
            Step::Nothing
        );
    }
    assert_eq!(
        schedule.start(Context::Worker, false, WORKER_GRACE),
        Step::Nothing
    );
    assert_eq!(
        schedule.kick(bulk(), Context::Softirq, WORKER_GRACE),
        Step::QueueWorker
    );
}

#[test]
fn a_doorbell_behind_a_wqe_that_is_held_back_costs_no_pass() {
    let mut schedule = Schedule::new(true);
    assert_eq!(
        schedule.kick(Reason::Doorbell(None), Context::Task, 0),
        Step::Pass
    );
    let held = Outcome {
        is_held_back: true,
        ..sent(BULK)
    };
    assert_eq!(
        schedule.finish(&held, Context::Task, false, 1),
        Step::Nothing
    );
    assert_eq!(
        schedule.kick(Reason::Doorbell(None), Context::Task, 1000),
        Step::Nothing
    );
    let ack = Reason::Packets(Packets::default());
    assert_eq!(
        schedule.kick(ack, Context::Softirq, 2000),
        Step::QueueWorker
    );
}

#[test]
fn wqes_without_a_doorbell_bring_the_owner_another_pass() {
    let mut schedule = Schedule::new(true);
    assert!(schedule.needs_doorbell());
    assert_eq!(schedule.kick(Reason::Other, Context::Task, 0), Step::Pass);
    assert!(!schedule.needs_doorbell() && schedule.room_in_batch().is_none());
    schedule.note_unannounced(3);
    let steps = [1, 2].map(|now| schedule.finish(&sent(64), Context::Task, false, now));
    assert_eq!(steps, [Step::Pass, Step::Nothing]);
    assert!(schedule.needs_doorbell());
}

#[test]
fn the_timer_moves_only_to_an_earlier_time() {
    let mut schedule = Schedule::new(true);
    let mut ask_for = |deadline| {
        assert_eq!(schedule.kick(Reason::Other, Context::Task, 0), Step::Pass);
        let outcome = Outcome {
            deadline: Some(deadline),
            ..Outcome::default()
        };
        schedule.finish(&outcome, Context::Task, false, 0);
        schedule.timer_to_set()
    };
    assert_eq!(
        [100, 50, 200].map(&mut ask_for),
        [Some(100), Some(50), None]
    );
    assert_eq!(
        schedule.kick(Reason::Timer, Context::Softirq, 50),
        Step::Nothing
    );
    assert_eq!(schedule.timer_to_set(), Some(200));
    assert_eq!(
        schedule.kick(Reason::Timer, Context::Softirq, 200),
        Step::Pass
    );
}
