// SPDX-License-Identifier: GPL-2.0

//! A UDP port that hands over batches whole.
//!
//! A tunnel socket's `encap_rcv` never sees a batch: the stack cuts it up first. A plain socket
//! with `UDP_GRO` queues it whole, and its `sk_data_ready` hook can take it at once.

use super::{
    has_ipv6,
    skbuff::{
        Origin,
        SkBuff, //
    },
    Datagrams, Namespace, NamespaceId, WeakNamespace,
};
use crate::abstractions::bindings;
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
        atomic::Full,
        barrier::smp_mb,
        rcu,
        Arc, //
    },
};

/// The queue is emptied as it fills, so this only has to cover all CPUs delivering at once.
const RECEIVE_BUFFER: c_int = 16 << 20;

/// Takes what arrives at a [`UdpPort`].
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
    pub(crate) fn receive(&self) -> Option<Datagrams> {
        let (mut offset, mut error) = (0, 0);
        let flags = bindings::RXE_CONST_MSG_DONTWAIT;
        // SAFETY: By the invariant. With this flag, and no busy polling, the call does not sleep.
        let skb = NonNull::new(unsafe {
            bindings::__skb_recv_udp(self.sk, flags, &mut offset, &mut error)
        })?;
        // SAFETY: The buffer is ours now. UDP has pulled its header, and left scratch data where
        // the interface was. The socket keeps its `struct net` allocated.
        unsafe {
            bindings::skb_set_dev(skb.as_ptr(), ptr::null_mut());
            let origin = Origin {
                namespace: NamespaceId::of(bindings::sock_net(self.sk)),
                is_local: false,
            };
            Some(Datagrams::new(SkBuff::from_raw(skb), origin))
        }
    }
}

/// # Invariants
///
/// This value owns the kernel socket to which the `struct sock` belongs.
struct Socket(NonNull<bindings::sock>);

impl Socket {
    /// # Safety
    ///
    /// `receiver` must stay valid until a grace period after the socket has been dropped.
    unsafe fn bind<T: UdpReceiver>(
        namespace: &Namespace,
        family: u32,
        port: u16,
        receiver: *const T,
    ) -> Result<Self> {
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
        let sk = unsafe { (*socket).sk };
        let this = Self(NonNull::new(sk).ok_or(EINVAL)?);
        // SAFETY: The socket is ours. Packets may already arrive, and the stack reads these fields
        // once for each. The hook is set after the data that it reads.
        to_result(unsafe {
            #[cfg(CONFIG_NET_RX_BUSY_POLL)]
            bindings::sk_set_ll_usec(sk, 0);
            bindings::sock_set_rcvbuf(sk, RECEIVE_BUFFER);
            bindings::rcu_assign_sk_user_data(sk, receiver.cast_mut().cast());
            bindings::sk_set_data_ready(sk, Some(Self::data_ready::<T>));
            bindings::setsockopt(
                socket,
                bindings::SOL_UDP as c_int,
                bindings::UDP_GRO as c_int,
                1,
            )
        })?;
        // What was queued before the hook was set has had no call, and would delay all that follows.
        smp_mb(Full);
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

/// A UDP port, bound on every IPv4 and IPv6 address of a namespace. It accepts zero checksums.
///
/// It does not keep the namespace alive, so it must be dropped by the time that an
/// [`ExitListener`](super::ExitListener) returns. Dropping it sleeps.
pub(crate) struct UdpPort<T> {
    ipv4: Socket,
    _ipv6: Option<Socket>,
    // This is dropped last.
    _receiver: AfterGracePeriod<T>,
}

// SAFETY: Any thread may release a socket.
unsafe impl<T: UdpReceiver> Send for UdpPort<T> {}

// SAFETY: A shared reference only reads a field that never changes.
unsafe impl<T: UdpReceiver> Sync for UdpPort<T> {}

impl<T: UdpReceiver> UdpPort<T> {
    /// Binds `port`. Fails with `EADDRINUSE` if it is taken.
    pub(crate) fn bind(namespace: &Namespace, port: u16, receiver: Arc<T>) -> Result<Self> {
        let receiver = AfterGracePeriod(receiver);
        let target = Arc::as_ptr(&receiver.0);
        // SAFETY: On every path `receiver` is dropped after the sockets, and then waits.
        let bind = |family| unsafe { Socket::bind(namespace, family, port, target) };
        let ipv4 = bind(bindings::AF_INET)?;
        Ok(Self {
            _ipv6: has_ipv6().then(|| bind(bindings::AF_INET6)).transpose()?,
            ipv4,
            _receiver: receiver,
        })
    }

    /// The port's namespace.
    pub(crate) fn namespace(&self) -> WeakNamespace<'_> {
        // SAFETY: A kernel socket holds a passive reference, which keeps `struct net` allocated.
        unsafe { WeakNamespace::new(bindings::sock_net(self.ipv4.0.as_ptr())) }
    }
}
