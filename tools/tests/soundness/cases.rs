// SPDX-License-Identifier: GPL-2.0

//! What a safe driver might try, to break the abstractions. `test_soundness.py` compiles this in
//! the driver's place, and requires just the errors that the `//~` comments name.

#![forbid(unsafe_code)]

use crate::abstractions::{memory::{Shared, Span}, net, rdma::{self, consumer::*}, time::{Expire, Timer}, workqueue::OwnedQueue};
use kernel::{prelude::*, sync::Arc};

fn uses_a_buffer_while_it_is_lent(queue: &WorkQueue<()>, ticket: Ticket) {
    queue.with_buffers(ticket, |mut buffers| matches!(buffers.next(), Some(Sge::Direct(span)) if span.write(&[1]) == 1));
}

fn keeps_a_buffer_past_its_completion(queue: &WorkQueue<()>, ticket: Ticket) {
    let mut kept = None;
    queue.with_buffers(ticket, |mut buffers| kept = buffers.next()); //~ E0521
}

fn keeps_a_page_past_its_invalidation(pages: &FastPages) {
    let mut kept = None;
    pages.with_page(0, |page| kept = Some(page)); //~ E0521
}

fn keeps_the_right_to_register(queue: &WorkQueue<SendWork>, ticket: Ticket) {
    let mut kept = None;
    queue.with_registration(ticket, |request| kept = Some(request)); //~ E0521
}

fn forges_a_wr_id(completion: &mut Completion) {
    completion.wr_id = 1; //~ E0609
}

fn completes_out_of_order(queue: &WorkQueue<()>, ticket: Ticket) {
    let _ = queue.complete_oldest(ticket, None); //~ E0061
}

fn adds_a_completion_without_a_request(cq: &KernelCq) {
    let _ = KernelCq::push; //~ E0624
}

fn turns_a_number_into_memory(address: *mut u8) {
    let _ = Span::new(address, 1, true); //~ E0624
}

fn posts_its_own_list() {
    let _ = Posted::<()>::post; //~ E0624
}

fn keeps_a_span_past_its_ring(ring: Shared) {
    let span = ring.at(0);
    drop(ring); //~ E0505
    span.map(|span| span.write(&[1]));
}

fn keeps_a_route_past_its_namespace(cache: &net::RouteCache) {
    let mut kept = None;
    cache.with(|route| kept = Some(route)); //~ E0521
}

fn keeps_a_packet_past_its_skb(datagrams: net::Datagrams) {
    let packet = datagrams.reader().in_place(12);
    drop(datagrams); //~ E0505
    packet.map(<[u8]>::first);
}

fn clones_an_skb_on_two_cpus(datagrams: &net::Datagrams) {
    fn share(_: &impl Sync) {}
    share(datagrams); //~ E0277
}

fn keeps_a_commands_udata<'a>(user: rdma::UserData<'a, ()>) {
    let _: rdma::UserData<'static, ()> = user; //~ lifetime may not live long enough
}

fn queues_delayed_work_past_its_queue(queue: &OwnedQueue) {
    let _: &kernel::workqueue::Queue = queue; //~ E0308
}

struct Borrowed<'a>(&'a u8);

impl Expire for Borrowed<'_> { //~ E0478 //~ E0495
    fn expire(_: &Arc<Self>) {}
}
