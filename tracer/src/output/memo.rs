//! A small cache of rendered text. Its size is fixed, and its slots keep their allocations.

const SLOT_BITS: u32 = 8;

#[derive(Default)]
pub struct Memo<T> {
    slots: Vec<Slot<T>>,
}

#[derive(Default)]
struct Slot<T> {
    /// The key and its epoch.
    tag: Option<(u64, u64)>,
    value: T,
}

impl<T: Default> Memo<T> {
    /// The value for `key`. Unless it was made in the same `epoch`, `make` first overwrites a
    /// stale one.
    #[inline]
    pub fn get(&mut self, key: u64, epoch: u64, make: impl FnOnce(&mut T)) -> &T {
        if self.slots.is_empty() {
            self.slots.resize_with(1 << SLOT_BITS, Slot::default);
        }
        let slot =
            &mut self.slots[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize];
        if slot.tag != Some((key, epoch)) {
            slot.tag = Some((key, epoch));
            make(&mut slot.value);
        }
        &slot.value
    }
}
