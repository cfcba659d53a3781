// SPDX-License-Identifier: GPL-2.0

//! Searches of an [`RBTree`]. Before 6.19 its only cursor needs `&mut`, and has the plain name.

use kernel::rbtree::{
    RBTree,
    RBTreeNode, //
};

/// Finds the entry with the least key that is not below a given one, in logarithmic time.
pub(crate) trait LowerBound<K, V> {
    /// Returns that entry.
    fn lower_bound(&self, key: &K) -> Option<(&K, &V)>;

    /// Removes that entry, if its key `is_wanted`.
    fn remove_lower_bound_if(
        &mut self,
        key: &K,
        is_wanted: impl FnOnce(&K) -> bool,
    ) -> Option<RBTreeNode<K, V>>;
}

impl<K: Ord, V> LowerBound<K, V> for RBTree<K, V> {
    #[inline]
    fn lower_bound(&self, key: &K) -> Option<(&K, &V)> {
        // SAFETY: There a tree is only a pointer to its root, and no node points back to it. The
        // copy is never dropped. The search and `current` write nothing, so they may run beside
        // other readers, and the borrow of `self` keeps writers away.
        #[cfg(RXE_LACKS_SHARED_CURSOR)]
        let mut tree = core::mem::ManuallyDrop::new(unsafe { core::ptr::read(self) });
        #[cfg(not(RXE_LACKS_SHARED_CURSOR))]
        let tree = self;

        let cursor = tree.cursor_lower_bound(key)?;
        let (key, value) = cursor.current();
        let (key, value) = (core::ptr::from_ref(key), core::ptr::from_ref(value));
        // SAFETY: Both are in a node, not in the cursor, and `self` keeps its nodes unchanged for
        // as long as it is borrowed.
        Some(unsafe { (&*key, &*value) })
    }

    #[inline]
    fn remove_lower_bound_if(
        &mut self,
        key: &K,
        is_wanted: impl FnOnce(&K) -> bool,
    ) -> Option<RBTreeNode<K, V>> {
        #[cfg(RXE_LACKS_SHARED_CURSOR)]
        let cursor = self.cursor_lower_bound(key)?;
        #[cfg(not(RXE_LACKS_SHARED_CURSOR))]
        let cursor = self.cursor_lower_bound_mut(key)?;

        is_wanted(cursor.current().0).then(|| cursor.remove_current().1)
    }
}
