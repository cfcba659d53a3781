// SPDX-License-Identifier: GPL-2.0

//! A UDP port that hands over batches whole.
//!
//! A tunnel socket's `encap_rcv` never sees a batch: the stack cuts it up first. A plain socket
//! with `UDP_GRO` queues it whole, and its `sk_data_ready` hook can take it at once.

use super::{
    has_ipv6,
    namespace::WeakNamespace,
    skbuff::SkBuff,
    Datagrams,
    Ingress,
    Namespace,
    NamespaceId,
    NetDevice, //
};
use crate::abstractions::{
    bindings,
    workqueue::in_kernel_thread, //
};
use core::{
    marker::PhantomData,
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        rcu,
        Arc, //
    },
};

/// The queue is emptied as it fills, so this only has to cover all CPUs delivering at once.
const RECEIVE_BUFFER: c_int = 16 << 20;

/// Takes what arrives at a UDP port.
pub(crate) trait UdpReceiver: Send + Sync + 'static {
    /// Called in a softirq, once for each batch that is queued, on several CPUs at once.
    fn readable(&self, socket: &Readable<'_>);
}

/// A socket that may have data.
///
/// # Invariants
///
/// `sk` is a UDP socket that lives for `'a`.
pub(crate) struct Readable<'a> {
    sk: *mut bindings::sock,
    call: PhantomData<&'a ()>,
}

impl Readable<'_> {
    /// Takes the oldest batch, whichever CPU queued it. Its UDP checksum may be unchecked.
    pub(crate) fn receive(&self) -> Option<(Datagrams, Ingress)> {
        let flags = bindings::RXE_CONST_MSG_DONTWAIT;
        let skb = loop {
            let (mut offset, mut error) = (0, 0);
            // SAFETY: By the invariant. With this flag, and no busy polling, it does not sleep.
            let skb = unsafe { bindings::__skb_recv_udp(self.sk, flags, &mut offset, &mut error) };
            match NonNull::new(skb) {
                Some(skb) => break skb,
                None if error == EAGAIN.to_errno() => return None,
                // An error on the socket, as `ss -K` leaves one, comes once in place of a batch.
                None => {}
            }
        };
        let _rcu = rcu::read_lock();
        // SAFETY: The buffer is ours now. UDP has pulled its header, and left scratch data where
        // the interface was. The control block is IPv6's or an `in_pktinfo`, and each begins with
        // an interface's index. The socket is closed before its namespace's table of interfaces is
        // freed, and RCU keeps the one that is found.
        unsafe {
            let raw = skb.as_ptr();
            bindings::skb_set_dev(raw, ptr::null_mut());
            // IPsec's state must not outlive its namespace, as a packet that waits can.
            bindings::secpath_reset(raw);
            let interface = bindings::skb_iif(raw);
            let ip_interface = (&raw const (*raw).cb).cast::<c_int>().read_unaligned();
            let net = bindings::sock_net(self.sk);
            let device = NonNull::new(bindings::dev_get_by_index_rcu(net, ip_interface));
            let namespace = NamespaceId::of(net);
            let ingress = Ingress {
                namespace,
                interface,
                ip_interface,
                link: device.map_or((namespace, ip_interface), |device| {
                    NetDevice::from_raw(device.as_ptr()).link()
                }),
                is_looped: interface == bindings::LOOPBACK_IFINDEX as c_int
                    || u32::from(bindings::skb_pkt_type(raw)) == bindings::PACKET_LOOPBACK,
            };
            Some((Datagrams::new(SkBuff::from_raw(skb)), ingress))
        }
    }
}

/// # Invariants
///
/// This value owns the kernel socket to which the `struct sock` belongs.
struct Socket(NonNull<bindings::sock>);

// SAFETY: Any thread may release a socket.
unsafe impl Send for Socket {}

impl Socket {
    fn create(namespace: &Namespace, family: u32, port: u16) -> Result<Self> {
        let mut config = bindings::udp_port_cfg {
            family: family as u8,
            local_udp_port: port.to_be(),
            ..Default::default()
        };
        config.set_ipv6_v6only(1);
        let mut socket = ptr::null_mut();
        // SAFETY: The namespace is alive, and the other two pointers are to locals.
        to_result(unsafe {
            bindings::udp_sock_create(namespace.as_raw(), &mut config, &mut socket)
        })?;
        // SAFETY: The socket is new and ours.
        NonNull::new(unsafe { (*socket).sk })
            .map(Self)
            .ok_or(EINVAL)
    }

    fn switch_on(&self, level: u32, option: u32) -> Result {
        // SAFETY: By the invariant.
        to_result(unsafe {
            let socket = bindings::sk_socket(self.0.as_ptr());
            bindings::setsockopt(socket, level as c_int, option as c_int, 1)
        })
    }

    /// # Safety
    ///
    /// `receiver` must stay valid until a grace period after the socket has been dropped.
    unsafe fn bind<T: UdpReceiver>(
        namespace: &Namespace,
        family: u32,
        port: u16,
        receiver: *const T,
    ) -> Result<Self> {
        // The filters of the cgroup that creates a socket apply to it for good.
        let mut this = None;
        in_kernel_thread(|| Self::create(namespace, family, port).map(|new| this = Some(new)))?;
        let this = this.ok_or(EINVAL)?;
        this.switch_on(bindings::SOL_UDP, bindings::UDP_GRO)?;
        if family == bindings::AF_INET {
            // Without it, IPv4 forgets which interface of a VRF a packet came from.
            this.switch_on(bindings::SOL_IP, bindings::IP_PKTINFO)?;
        }
        let sk = this.0.as_ptr();
        // SAFETY: The socket is ours. Packets may already arrive, and the stack reads these fields
        // once for each. The hook does nothing until it sees its data.
        unsafe {
            #[cfg(CONFIG_NET_RX_BUSY_POLL)]
            bindings::sk_set_ll_usec(sk, 0);
            bindings::sock_set_rcvbuf(sk, RECEIVE_BUFFER);
            bindings::rcu_assign_sk_user_data(sk, receiver.cast_mut().cast());
            bindings::sk_set_data_ready(sk, Some(Self::data_ready::<T>));
        }
        // What was queued before the hook was set has had no call, and would delay all that follows.
        // The stack has no barrier between queueing and reading the hook, so only the queue's lock
        // ensures that it sees the hook or we see the packet.
        // SAFETY: The socket is ours, so its lock is valid. Interrupts are on, as we have slept.
        unsafe {
            let lock = bindings::sk_receive_queue_lock(sk);
            bindings::spin_lock_bh(lock);
            bindings::spin_unlock_bh(lock);
        }
        // INVARIANT: The socket is ours.
        let early = Readable {
            sk,
            call: PhantomData,
        };
        while early.receive().is_some() {}
        Ok(this)
    }

    /// # Safety
    ///
    /// Must be called by the stack, on a socket that `bind::<T>` made.
    unsafe extern "C" fn data_ready<T: UdpReceiver>(sk: *mut bindings::sock) {
        let _rcu = rcu::read_lock();
        // SAFETY: The data is null or a `T`, which by the contract of `bind` outlives this section.
        if let Some(receiver) = unsafe {
            bindings::rcu_dereference_sk_user_data(sk)
                .cast::<T>()
                .as_ref()
        } {
            // INVARIANT: The stack keeps the socket alive during its callback.
            receiver.readable(&Readable {
                sk,
                call: PhantomData,
            });
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The call also clears the user data.
        unsafe { bindings::udp_tunnel_sock_release(self.0.as_ptr()) };
    }
}

/// Keeps a receiver until no CPU can be inside its callback.
struct AfterGracePeriod<T>(Arc<T>);

impl<T> Drop for AfterGracePeriod<T> {
    fn drop(&mut self) {
        // SAFETY: The function has no requirements.
        unsafe { bindings::synchronize_net() };
    }
}

/// A socket's right to packets whose memory is from the reserves. Giving it up touches the socket's
/// accounts without a lock, so it is dropped only when no packet can arrive any more.
///
/// # Invariants
///
/// This value owns a reference to the `struct sock`, and its count of `sk_set_memalloc`.
struct Reserves(NonNull<bindings::sock>);

impl Reserves {
    fn grant(socket: &Socket) -> Self {
        // SAFETY: The socket is valid, and nobody else changes its flags.
        unsafe {
            bindings::sock_hold(socket.0.as_ptr());
            bindings::sk_set_memalloc(socket.0.as_ptr());
        }
        Self(socket.0)
    }
}

impl Drop for Reserves {
    fn drop(&mut self) {
        // SAFETY: By the invariant. `UdpPort` has closed the socket a grace period ago.
        unsafe {
            bindings::sk_clear_memalloc(self.0.as_ptr());
            bindings::sock_put(self.0.as_ptr());
        }
    }
}

/// A UDP port, bound on every IPv4 and IPv6 address of a namespace. It accepts zero checksums,
/// and packets [from the reserves](Datagrams::is_from_reserve).
///
/// It does not keep the namespace alive, so only [`Ports`](super::Ports) has one, which drops it
/// when the namespace exits. Dropping it sleeps.
pub(super) struct UdpPort<T> {
    ipv4: Socket,
    _ipv6: Option<Socket>,
    // These are dropped last, and in this order.
    _receiver: AfterGracePeriod<T>,
    _reserves: (Reserves, Option<Reserves>),
}

// SAFETY: Any thread may release a socket.
unsafe impl<T: UdpReceiver> Send for UdpPort<T> {}

// SAFETY: A shared reference only reads a field that never changes.
unsafe impl<T: UdpReceiver> Sync for UdpPort<T> {}

impl<T: UdpReceiver> UdpPort<T> {
    /// Binds `port`. Fails with `EADDRINUSE` if it is taken.
    pub(super) fn bind(namespace: &Namespace, port: u16, receiver: Arc<T>) -> Result<Self> {
        // The low bits of a socket's user data are flags.
        const { assert!(align_of::<T>() >= 8) };
        let receiver = AfterGracePeriod(receiver);
        let target = Arc::as_ptr(&receiver.0);
        // SAFETY: On every path `receiver` is dropped after the sockets, and then waits.
        let bind = |family| unsafe { Socket::bind(namespace, family, port, target) };
        let ipv4 = bind(bindings::AF_INET)?;
        let ipv6 = has_ipv6().then(|| bind(bindings::AF_INET6)).transpose()?;
        Ok(Self {
            _reserves: (Reserves::grant(&ipv4), ipv6.as_ref().map(Reserves::grant)),
            _ipv6: ipv6,
            ipv4,
            _receiver: receiver,
        })
    }
}

/// A [`UdpPort`], whatever its receiver.
pub(super) trait Bound: Send + Sync {
    /// The port's namespace, unless it is dying.
    fn namespace(&self) -> Option<Namespace>;
}

impl<T: UdpReceiver> Bound for UdpPort<T> {
    fn namespace(&self) -> Option<Namespace> {
        // SAFETY: A kernel socket holds a passive reference, which keeps `struct net` allocated.
        unsafe { WeakNamespace::new(bindings::sock_net(self.ipv4.0.as_ptr())) }.upgrade()
    }
}
