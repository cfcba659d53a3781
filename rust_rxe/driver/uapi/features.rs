// SPDX-License-Identifier: GPL-2.0

//! What our own provider can ask for beyond the rxe ABI, as it opens a context.
//!
//! It sends the features that it knows as the driver data of `alloc_ucontext`, and the response
//! has those that are granted. The stock provider sends nothing, and an older module answers nothing.
//!
//! Request and response are each one [`Features`]. Unknown bits are not granted. A longer request
//! must end in zeros, or the call fails with `EOPNOTSUPP`, as any request does on an older module.
//! The provider then asks again for less, on the same file.

/// The attribute that takes the driver's reply to an `ioctl` method that has no driver data.
///
/// For `UVERBS_METHOD_QUERY_CONTEXT` the reply is the granted [`Features`]. That method fails with
/// `EOPNOTSUPP` if there are none. For `UVERBS_METHOD_DM_ALLOC` it is a
/// [`Mapping`](super::layout::Mapping) of the memory, whose size is the length that was asked for.
#[allow(dead_code, reason = "the module only checks it against its own")]
pub(crate) const REPLY_ATTRIBUTE: u16 = 0x1002;

/// An attribute of `UVERBS_METHOD_QUERY_CONTEXT` that holds the handle of device memory, to import
/// it. The reply is then the one that its allocation had.
#[allow(dead_code, reason = "the module only checks it against its own")]
pub(crate) const MEMORY_ATTRIBUTE: u16 = 0x1003;

/// A set of features. The values are ABI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features(pub(crate) u64);

impl Features {
    /// A region can be registered again.
    pub(crate) const REREGISTRATION: Self = Self(1 << 0);
    /// A CQE can carry its time.
    pub(crate) const TIMESTAMPS: Self = Self(1 << 1);
    /// A CQ can put off its events.
    pub(crate) const MODERATION: Self = Self(1 << 2);
    /// A region can lie in a dma-buf.
    pub(crate) const DMA_BUF: Self = Self(1 << 3);
    /// The device has memory of its own.
    pub(crate) const DEVICE_MEMORY: Self = Self(1 << 4);
    /// The XRC transport.
    pub(crate) const XRC: Self = Self(1 << 5);
    /// A send ring says when it needs no doorbell.
    pub(crate) const QUIET_POSTS: Self = Self(1 << 6);
    /// A CQ is armed by a word in its ring.
    pub(crate) const RING_ARMING: Self = Self(1 << 7);

    /// Whether all of `feature` are in the set.
    pub(crate) const fn has(self, feature: Self) -> bool {
        self.0 & feature.0 == feature.0
    }
}
