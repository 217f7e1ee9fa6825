//! A small cache of rendered text. Its size is fixed, and its slots keep their allocations.

/// It has two to the power of `BITS` slots.
#[derive(Default)]
pub struct Memo<T, Epoch = u64, const BITS: u32 = 8> {
    slots: Vec<MemoEntry<T, Epoch>>,
}

#[derive(Default)]
struct MemoEntry<T, Epoch> {
    tag: Option<(u64, Epoch)>,
    value: T,
}

impl<T: Default, Epoch: Copy + Default + Eq, const BITS: u32> Memo<T, Epoch, BITS> {
    /// The value for `key`. Unless it was made in the same `epoch`, `make` first overwrites a
    /// stale one.
    #[inline(always)]
    pub fn get(&mut self, key: u64, epoch: Epoch, make: impl FnOnce(&mut T)) -> &T {
        let (value, is_stale) = self.slot(key, epoch);
        if is_stale {
            make(value);
        }
        value
    }

    /// The same, but it is the caller who must overwrite a stale value, of which it is told.
    #[inline(always)]
    pub fn slot(&mut self, key: u64, epoch: Epoch) -> (&mut T, bool) {
        if self.slots.is_empty() {
            self.allocate();
        }
        let slot =
            &mut self.slots[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize];
        let is_stale = slot.tag != Some((key, epoch));
        if is_stale {
            slot.tag = Some((key, epoch));
        }
        (&mut slot.value, is_stale)
    }

    #[cold]
    fn allocate(&mut self) {
        self.slots.resize_with(1 << BITS, MemoEntry::default);
    }
}
