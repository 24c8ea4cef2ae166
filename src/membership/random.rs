//! Random numbers from the seed.

use crate::seed::Salt;

#[derive(Clone, Debug)]
pub(super) struct Random {
    salt: Salt,
    rolls: u64,
}

impl Random {
    pub(super) fn new(salt: Salt) -> Self {
        Self { salt, rolls: 0 }
    }

    pub(super) fn roll(&mut self) -> u64 {
        self.rolls += 1;
        self.salt.mix(self.rolls, &[])
    }

    pub(super) fn choose<T: Copy>(&mut self, items: &[T]) -> Option<T> {
        let index = self.roll().checked_rem(items.len() as u64)?;
        Some(items[index as usize])
    }
}
