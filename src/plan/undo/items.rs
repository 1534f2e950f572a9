//! Undoes a change to a list of things, some of which others have added, changed or removed since.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::Sides;

/// How often each item occurs.
pub struct Counts<'a, T>(HashMap<&'a T, usize>);

impl<'a, T: Eq + Hash> Counts<'a, T> {
    pub fn of(items: impl IntoIterator<Item = &'a T>) -> Self {
        let mut counts = HashMap::new();
        items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
        Self(counts)
    }

    /// Uses one up, if there is one.
    pub fn take(&mut self, item: &T) -> bool {
        self.0.get_mut(item).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }
}

/// What `items` has beyond `others`. Of equal items, those are the last.
pub fn beyond<'a, T: Eq + Hash>(items: &'a [T], others: &[T]) -> Vec<&'a T> {
    let mut others = Counts::of(others);
    items.iter().filter(|item| !others.take(item)).collect()
}

/// The items that we added and that are still there. An equal one that was there before is not ours.
pub fn ours<T: Eq + Hash>(lists: Sides<&[T]>) -> Vec<&T> {
    let mut added = Counts::of(beyond(lists.after, lists.before));
    beyond(lists.now, lists.before).into_iter().filter(|item| added.take(item)).collect()
}

/// Whether somebody has taken out all that we put in, so that the list is theirs.
pub fn is_replaced<T: Eq + Hash>(lists: Sides<&[T]>) -> bool {
    lists.now != lists.after && !beyond(lists.after, lists.before).is_empty() && ours(lists).is_empty()
}

/// The list without the items that we added, and with those that we removed. An item does not come back if somebody
/// has since decided its `subject`.
pub fn undo<'a, T: Clone + Eq + Hash, S: Eq + Hash>(lists: Sides<&'a [T]>, subject: impl Fn(&'a T) -> S) -> Vec<T> {
    let Sides { before, after, now } = lists;
    if now == after {
        return before.to_vec();
    }
    if now.is_empty() {
        return Vec::new();
    }
    let ours = ours(lists);
    let (mut surplus, mut found) = (Counts::of(ours.clone()), Counts::of(ours.clone()));
    let mut is_ours: Vec<bool> = now.iter().rev().map(|item| surplus.take(item)).collect();
    is_ours.reverse();
    let kept: HashSet<&T> = now.iter().zip(&is_ours).filter(|(_, is_ours)| !**is_ours).map(|(item, _)| item).collect();
    let vacated: HashSet<S> = ours.into_iter().map(&subject).collect();
    let taken_over = beyond(after, before).into_iter().filter(|item| !found.take(item));
    let decided: HashSet<S> = beyond(now, after).into_iter().chain(taken_over).map(&subject).collect();

    // An original takes the place of ours of its subject, or else follows the neighbour that it had.
    let mut in_place: HashMap<S, Vec<&T>> = HashMap::new();
    let mut following: HashMap<Option<&T>, Vec<&T>> = HashMap::new();
    let (mut untouched, mut is_back, mut neighbour) = (Counts::of(after), Counts::of(beyond(now, after)), None);
    for item in before {
        if untouched.take(item) || is_back.take(item) {
            neighbour = kept.get(item).copied().or(neighbour);
        } else if vacated.contains(&subject(item)) {
            in_place.entry(subject(item)).or_default().push(item);
        } else if !decided.contains(&subject(item)) {
            following.entry(neighbour).or_default().push(item);
        }
    }
    let mut undone = if vacated.is_empty() { following.remove(&None).unwrap_or_default() } else { Vec::new() };
    for (item, is_ours) in now.iter().zip(is_ours) {
        if is_ours {
            undone.extend(following.remove(&None).into_iter().chain(in_place.remove(&subject(item))).flatten());
        } else {
            undone.push(item);
            undone.extend(following.remove(&Some(item)).into_iter().flatten());
        }
    }
    undone.into_iter().cloned().collect()
}
