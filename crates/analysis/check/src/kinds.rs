//! The kinds of finding. Their names are public: scripts and suppression files use them.

macro_rules! kinds {
    ($($variant:ident $name:literal $summary:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Kind { $($variant),* }

        /// Each kind's name, and what it means.
        pub const KINDS: &[(&str, &str)] = &[$(($name, $summary)),*];
    };
}

kinds! {
    OutOfBounds "out-of-bounds" "An access outside an allocation, a pool's region, or a shared or local array.";
    Misaligned "misaligned" "An access at an address that is not a multiple of its size.";
    UseAfterFree "use-after-free" "An access to memory that has been freed.";
    WildPointer "wild-pointer" "An access through a host pointer, a null pointer or a wild one.";
    Uninitialised "uninitialised" "A read of memory that nothing has written, whose value is then used.";
    Race "race" "Two threads use one place, one of them to write, with nothing to order them.";
    StreamRace "stream-race" "Two launches or copies use one place, one of them to write, and neither waits for the other.";
    SameValue "same-value" "Threads store one same value in no order. A note, not a failure.";
    Barrier "barrier" "A barrier that only some of a block's threads reach.";
    SyncMask "sync-mask" "A `*_sync` operation whose mask is not the lanes that take part.";
    Deadlock "deadlock" "Threads that wait for each other for good.";
    Nan "nan" "With `--nan`: an operation that makes a NaN from other values, which is then used.";
    BadFree "bad-free" "A free of something that is not a live allocation.";
    BadCopy "bad-copy" "A copy or memset outside an allocation.";
    IgnoredError "ignored-error" "A launch or call that failed, whose error the program never looked at.";
    Leak "leak" "With `--leaks`: memory that is never freed.";
    Fault "fault" "Any other fault, such as a failed assertion or a stack overflow.";
}

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].0
    }
}
