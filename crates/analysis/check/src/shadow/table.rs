//! A table with a value for each word of a region of memory. It allocates nothing while all its values are equal.

/// The fast paths handle a *run* of this many adjacent words at once.
pub const RUN: usize = 16;

#[derive(Default)]
pub struct WordTable<T> {
    uniform: T,
    /// This is empty while every word has the `uniform` value.
    values: Box<[T]>,
}

impl<T: Copy + PartialEq> WordTable<T> {
    pub fn filled(value: T) -> WordTable<T> {
        WordTable { uniform: value, values: Box::default() }
    }

    #[inline(always)]
    pub fn get(&self, word: usize) -> T {
        self.values.get(word).copied().unwrap_or(self.uniform)
    }

    /// `words` is the length of the table.
    #[inline(always)]
    pub fn set(&mut self, word: usize, value: T, words: usize) {
        match self.values.get_mut(word) {
            Some(place) => *place = value,
            None if value == self.uniform => {}
            None => self.allocate(words)[word] = value,
        }
    }

    #[cold]
    fn allocate(&mut self, words: usize) -> &mut [T] {
        self.values = vec![self.uniform; words].into();
        &mut self.values
    }

    #[inline(always)]
    pub fn run(&self, word: usize) -> [T; RUN] {
        self.values.get(word..).and_then(<[T]>::first_chunk).copied().unwrap_or([self.uniform; RUN])
    }

    #[inline(always)]
    pub fn run_mut(&mut self, word: usize, words: usize) -> &mut [T; RUN] {
        if self.values.is_empty() {
            self.allocate(words);
        }
        self.values[word..].first_chunk_mut().expect("a run lies within its shadow")
    }

    /// Every value that the table holds, in no particular number of copies.
    pub fn values(&self) -> &[T] {
        if self.values.is_empty() { std::slice::from_ref(&self.uniform) } else { &self.values }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.values)
    }
}
