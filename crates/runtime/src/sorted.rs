//! Lists in order, so that plans and reports do not depend on the order in which plugins were added.

/// `items` in order.
pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut list = Vec::from_iter(items);
    list.sort();
    list
}

/// `items` in order, once each.
pub(crate) fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut list = sorted(items);
    list.dedup();
    list
}
