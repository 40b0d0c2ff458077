//! Short lists in order. A graph has tens of plugins, and the standard sorts are slow to compile for each type.

/// `items` in order.
pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut list = Vec::new();
    for item in items {
        list.insert(list.partition_point(|earlier| *earlier <= item), item);
    }
    list
}

/// `items` in order, once each.
pub(crate) fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut list = sorted(items);
    list.dedup();
    list
}
