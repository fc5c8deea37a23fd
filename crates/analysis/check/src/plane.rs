//! A table with a value for each word of a shadow, which takes no memory while all its values are alike.

/// How many adjacent words are checked at once.
pub const RUN: usize = 16;

#[derive(Default)]
pub struct Plane<T> {
    all: T,
    /// Empty while `all` stands for every word.
    each: Box<[T]>,
}

impl<T: Copy + PartialEq> Plane<T> {
    pub fn all(value: T) -> Plane<T> {
        Plane { all: value, each: Box::default() }
    }

    #[inline(always)]
    pub fn get(&self, word: usize) -> T {
        self.each.get(word).copied().unwrap_or(self.all)
    }

    /// `words` is the length of the plane.
    #[inline(always)]
    pub fn set(&mut self, word: usize, value: T, words: usize) {
        match self.each.get_mut(word) {
            Some(place) => *place = value,
            None if value == self.all => {}
            None => self.spread(words)[word] = value,
        }
    }

    #[cold]
    fn spread(&mut self, words: usize) -> &mut [T] {
        self.each = vec![self.all; words].into();
        &mut self.each
    }

    #[inline(always)]
    pub fn run(&self, word: usize) -> [T; RUN] {
        self.each.get(word..).and_then(<[T]>::first_chunk).copied().unwrap_or([self.all; RUN])
    }

    #[inline(always)]
    pub fn run_mut(&mut self, word: usize, words: usize) -> &mut [T; RUN] {
        if self.each.is_empty() {
            self.spread(words);
        }
        self.each[word..].first_chunk_mut().expect("a run lies within its shadow")
    }

    /// Every value that it holds, some of them more than once.
    pub fn values(&self) -> &[T] {
        if self.each.is_empty() { std::slice::from_ref(&self.all) } else { &self.each }
    }

    /// The memory that it takes beyond its own size.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.each)
    }
}
