//! What two sequences have in common.

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

/// A run of the old sequence, and the run of the new one that takes its place.
pub struct Edit {
    pub same: bool,
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The search takes the square of the differences, so it sees only elements that both sides have. After a second it
/// settles for a diff that is right but not the shortest.
pub fn edits<T: Ord + Hash>(old: &[T], new: &[T]) -> Vec<Edit> {
    let ((old_places, old_shared), (new_places, new_shared)) = (shared(old, new), shared(new, old));
    let deadline = Some(Instant::now() + Duration::from_secs(1));
    let found = similar::capture_diff_slices_deadline(Algorithm::Myers, &old_shared, &new_shared, deadline);
    let equal = found.iter().filter(|edit| edit.tag() == DiffTag::Equal);
    let pairs = equal.flat_map(|edit| edit.old_range().zip(edit.new_range()));

    let (mut edits, mut next) = (Vec::<Edit>::new(), (0, 0));
    for (o, n) in pairs.map(|(o, n)| (old_places[o], new_places[n])).chain([(old.len(), new.len())]) {
        if (o, n) != next {
            edits.push(Edit { same: false, old: next.0..o, new: next.1..n });
        }
        next = (o + 1, n + 1);
        match edits.last_mut() {
            _ if o == old.len() => {}
            Some(run) if run.same => (run.old.end, run.new.end) = next,
            _ => edits.push(Edit { same: true, old: o..next.0, new: n..next.1 }),
        }
    }
    edits
}

fn shared<'a, T: Eq + Hash>(side: &'a [T], other: &[T]) -> (Vec<usize>, Vec<&'a T>) {
    let other: HashSet<_> = other.iter().collect();
    side.iter().enumerate().filter(|(_, item)| other.contains(item)).unzip()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_cover_both_sides_and_keep_as_much_as_any_diff() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let [old, new] =
                [0, 3].map(|low| (0..random.usize(..12)).map(|_| random.u8(low..low + 8)).collect::<Vec<_>>());
            let edits = edits(&old, &new);
            assert!(edits.iter().flat_map(|edit| edit.old.clone()).eq(0..old.len()));
            assert!(edits.iter().flat_map(|edit| edit.new.clone()).eq(0..new.len()));
            let kept = edits.iter().filter(|edit| edit.same);
            assert!(kept.clone().all(|edit| old[edit.old.clone()] == new[edit.new.clone()]));
            let whole = similar::capture_diff_slices(Algorithm::Myers, &old, &new);
            let most = whole.iter().filter(|edit| edit.tag() == DiffTag::Equal).map(|edit| edit.old_range().len());
            assert_eq!(kept.map(|edit| edit.old.len()).sum::<usize>(), most.sum::<usize>());
        }
    }
}
