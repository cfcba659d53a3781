// SPDX-License-Identifier: GPL-2.0

//! The keys of a device.
//!
//! The upper 24 bits of a key name an object, and are drawn at random. The lower 8 start at random
//! too, and belong to the consumer, who changes them at each bind or fast registration.

use super::{
    region::Mr,
    window::Mw, //
};
use crate::abstractions::random_u32;
use crate::driver::{
    prelude::*,
    table::{
        filled,
        Claim,
        Table, //
    }, //
};
use core::{
    iter,
    mem, //
};

const TAG_BITS: u32 = 8;
const TAG_MASK: u32 = (1 << TAG_BITS) - 1;

/// How many freed indices are kept out of use.
const QUARANTINE: usize = 256;

/// At most an eighth of the indices are in use, so this many draws do not all fail.
const DRAWS: usize = 64;

/// The part of `key` that names its object.
pub(super) fn index_of(key: u32) -> u32 {
    key >> TAG_BITS
}

/// `key`, with the consumer's part of `other`.
pub(super) fn with_tag_of(key: u32, other: u32) -> u32 {
    key & !TAG_MASK | other & TAG_MASK
}

/// What a key names.
#[derive(Clone)]
pub(crate) enum Keyed {
    Mr(Arc<Mr>),
    Mw(Arc<Mw>),
}

impl Keyed {
    /// Whether it has been destroyed, so that its index may name another object.
    pub(super) fn is_gone(&self) -> bool {
        match self {
            Self::Mr(region) => region.is_gone.load(Relaxed),
            Self::Mw(window) => window.is_gone.load(Relaxed),
        }
    }
}

/// The latest indices to be freed. They stay claimed, and name nothing.
struct Quarantine {
    claims: KVVec<Option<Claim<Keyed>>>,
    oldest: usize,
}

/// The keys of a device.
#[pin_data]
pub(crate) struct Keys {
    table: Arc<Table<Keyed>>,
    #[pin]
    quarantine: SpinLockBh<Quarantine>,
}

impl Keys {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let claims = filled(QUARANTINE, || None)?;
        let keys = try_pin_init!(Self {
            table: Table::new()?,
            quarantine <- new_spinlock_bh!(Quarantine { claims, oldest: 0 }),
        });
        Arc::pin_init(keys, GFP_KERNEL)
    }

    /// Draws a key whose index is neither zero, nor in use, nor lately freed.
    pub(crate) fn draw(self: &Arc<Self>) -> Result<Key> {
        let mut value = 0;
        let candidates = iter::repeat_with(|| {
            value = random_u32();
            u64::from(index_of(value))
        });
        let candidates = candidates.take(DRAWS).filter(|&index| index != 0);
        let (claim, keys) = (Some(self.table.claim(candidates)?), self.clone());
        Ok(Key { keys, claim, value })
    }

    /// What has the index of `key`, whatever its tag.
    pub(crate) fn find(&self, key: u32) -> Option<Keyed> {
        self.table.get(index_of(key).into())
    }

    /// The same, if that is a region.
    pub(crate) fn region(&self, key: u32) -> Option<Arc<Mr>> {
        match self.find(key)? {
            Keyed::Mr(region) => Some(region),
            Keyed::Mw(_) => None,
        }
    }
}

/// The first key of an object. Dropping it frees the index.
pub(crate) struct Key {
    keys: Arc<Keys>,
    /// `None` only while it is dropped.
    claim: Option<Claim<Keyed>>,
    value: u32,
}

impl Key {
    pub(crate) fn value(&self) -> u32 {
        self.value
    }

    /// Lets look-ups find `object`.
    pub(crate) fn publish(&self, object: Keyed) {
        if let Some(claim) = &self.claim {
            claim.publish(object);
        }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        if let Some(claim) = &self.claim {
            claim.withdraw();
        }
        let mut quarantine = self.keys.quarantine.lock();
        let oldest = quarantine.oldest;
        quarantine.oldest = oldest.wrapping_add(1) % QUARANTINE;
        if let Some(place) = quarantine.claims.get_mut(oldest) {
            mem::swap(place, &mut self.claim);
        }
    }
}
