//! A topic exchange's binding keys, as a tree of words. `*` is one word and `#` any number.
//!
//! Matching follows every path at once, a word at a time, so its cost is at most the words times
//! the nodes, however many `#` there are.

use foldhash::HashMap;

#[derive(Clone, Default)]
pub(super) struct Patterns {
    children: HashMap<Box<[u8]>, Patterns>,
    /// The key that ends here.
    key: Option<Box<[u8]>>,
    is_hash: bool,
}

/// The empty key has no words, though an empty word counts.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').filter(|_| !key.is_empty())
}

impl Patterns {
    pub fn insert(&mut self, key: &[u8]) {
        let node = words(key).fold(self, |node, word| {
            let new = || Self { is_hash: word == b"#", ..Self::default() };
            node.children.entry(word.into()).or_insert_with(new)
        });
        node.key = Some(key.into());
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.remove_words(&mut words(key));
    }

    fn remove_words(&mut self, words: &mut dyn Iterator<Item = &[u8]>) {
        let Some(word) = words.next() else { return self.key = None };
        let Some(child) = self.children.get_mut(word) else { return };
        child.remove_words(words);
        if child.key.is_none() && child.children.is_empty() {
            self.children.remove(word);
        }
    }

    /// This node, and those that follow it by `#`, which may stand for nothing.
    fn and_hashes(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.children.get(&b"#"[..]))
    }

    pub fn matching(&self, key: &[u8]) -> impl Iterator<Item = &[u8]> + use<'_> {
        let (mut reached, mut next): (Vec<_>, _) = (self.and_hashes().collect(), Vec::new());
        for word in words(key) {
            for node in reached.drain(..) {
                let children = [word, b"*"].into_iter().filter_map(|word| node.children.get(word));
                next.extend(children.flat_map(Self::and_hashes));
                next.extend(
                    Some(node).filter(|node| node.is_hash).into_iter().flat_map(Self::and_hashes),
                );
            }
            next.sort_unstable_by_key(|&node| std::ptr::from_ref(node));
            next.dedup_by_key(|node| std::ptr::from_ref(*node));
            std::mem::swap(&mut reached, &mut next);
        }
        reached.into_iter().filter_map(|node| node.key.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plainly(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            (["#", rest @ ..], _) => (0..=key.len()).any(|skip| plainly(rest, &key[skip..])),
            ([first, rest @ ..], [word, after @ ..]) => {
                (*first == "*" || first == word) && plainly(rest, after)
            }
            _ => pattern.is_empty() && key.is_empty(),
        }
    }

    #[test]
    fn the_tree_agrees_with_trying_each_pattern() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut draw = |from: &[&'static str]| -> Vec<_> {
            let words: Vec<_> =
                (0..rng.usize(..5)).map(|_| from[rng.usize(..from.len())]).collect();
            if words == [""] { Vec::new() } else { words }
        };
        let mut patterns: Vec<_> = (0..120).map(|_| draw(&["a", "b", "", "*", "#"])).collect();
        patterns.sort();
        patterns.dedup();
        let mut tree = Patterns::default();
        patterns.iter().for_each(|pattern| tree.insert(pattern.join(".").as_bytes()));
        while let Some(removed) = patterns.pop() {
            tree.remove(removed.join(".").as_bytes());
            let key = draw(&["a", "b", "c", "", "#", "*"]);
            let mut found: Vec<_> = tree.matching(key.join(".").as_bytes()).collect();
            let mut wanted: Vec<_> = patterns
                .iter()
                .filter(|p| plainly(p, &key))
                .map(|p| p.join(".").into_bytes())
                .collect();
            found.sort();
            wanted.sort();
            assert_eq!(found, wanted, "{key:?}");
        }
        assert!(tree.children.is_empty());
    }

    #[test]
    fn many_hashes_against_many_words_end() {
        let mut tree = Patterns::default();
        tree.insert(("#.a.".repeat(60) + "b").as_bytes());
        assert_eq!(tree.matching(("a.".repeat(120) + "c").as_bytes()).count(), 0);
    }
}
