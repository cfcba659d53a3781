// SPDX-License-Identifier: GPL-2.0

//! What stands in for the `kernel` crate, and for a process's context.

pub mod prelude {
    pub type Result<T = ()> = core::result::Result<T, &'static str>;

    pub const EBUSY: &str = "EBUSY";
    pub const EINVAL: &str = "EINVAL";
    pub const GFP_KERNEL_ACCOUNT: () = ();
}

pub mod sync {
    use super::prelude::Result;
    use std::{ops::Deref, rc::Rc};

    /// Loom's threads share one of the system's. Its own `Arc` would order them, and hide a fault.
    pub struct Arc<T>(Rc<T>);

    impl<T> Arc<T> {
        pub fn new(value: T, (): ()) -> Result<Self> {
            Ok(Self(Rc::new(value)))
        }

        pub fn ptr_eq(this: &Self, other: &Self) -> bool {
            Rc::ptr_eq(&this.0, &other.0)
        }
    }

    impl<T> Clone for Arc<T> {
        fn clone(&self) -> Self {
            Self(self.0.clone())
        }
    }

    impl<T> Deref for Arc<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    /// The kernel's orderings, in terms of C11's.
    pub mod atomic {
        use crate::abstractions::barrier::smp_mb;
        use loom::sync::atomic::{AtomicU64, Ordering};
        use std::marker::PhantomData;

        pub use Order::*;

        #[derive(Clone, Copy, PartialEq)]
        pub enum Order {
            Relaxed,
            Acquire,
            Release,
            Full,
        }

        impl Order {
            /// A fully ordered operation is a relaxed one with a barrier on each side.
            fn apply<R>(self, operation: impl FnOnce(Ordering) -> R) -> R {
                match self {
                    Relaxed => operation(Ordering::Relaxed),
                    Acquire => operation(Ordering::Acquire),
                    Release => operation(Ordering::Release),
                    Full => {
                        smp_mb();
                        let result = operation(Ordering::Relaxed);
                        smp_mb();
                        result
                    }
                }
            }
        }

        pub struct Atomic<T>(AtomicU64, PhantomData<T>);

        impl<T: Into<u64> + TryFrom<u64>> Atomic<T> {
            pub fn new(value: T) -> Self {
                Self(AtomicU64::new(value.into()), PhantomData)
            }

            fn narrow(value: u64) -> T {
                T::try_from(value).ok().expect("no check overflows")
            }

            pub fn load(&self, order: Order) -> T {
                Self::narrow(order.apply(|order| self.0.load(order)))
            }

            pub fn store(&self, value: T, order: Order) {
                order.apply(|order| self.0.store(value.into(), order));
            }

            pub fn xchg(&self, value: T, order: Order) -> T {
                Self::narrow(order.apply(|order| self.0.swap(value.into(), order)))
            }

            pub fn fetch_add(&self, amount: T, order: Order) -> T {
                Self::narrow(order.apply(|order| self.0.fetch_add(amount.into(), order)))
            }

            /// One that fails is only a relaxed load, whatever `order` says.
            pub fn cmpxchg(&self, old: T, new: T, order: Order) -> Result<T, T> {
                let (old, new, seen) = (old.into(), new.into(), self.0.load(Ordering::Relaxed));
                if seen != old {
                    return Err(Self::narrow(seen));
                }
                order
                    .apply(|order| self.0.compare_exchange(old, new, order, Ordering::Relaxed))
                    .map(Self::narrow)
                    .map_err(Self::narrow)
            }
        }

        impl crate::word::ProcessWord for Atomic<u32> {
            fn or_acquire(&self, bits: u32) -> u32 {
                Self::narrow(self.0.fetch_or(bits.into(), Ordering::Acquire))
            }
        }
    }
}

pub mod mappings {
    use super::{prelude::Result, sync::Arc};
    use crate::abstractions::memory::Shared;
    use std::cell::Cell;

    /// Holds the memory that was offered last.
    #[derive(Default)]
    pub struct Mappings(pub Cell<Option<Arc<Shared>>>);

    impl Mappings {
        pub fn offer(&self, memory: Arc<Shared>) -> Result<Offer> {
            self.0.set(Some(memory));
            Ok(Offer)
        }
    }

    pub struct Offer;

    impl Offer {
        pub fn offset(&self) -> u64 {
            0
        }
    }
}
