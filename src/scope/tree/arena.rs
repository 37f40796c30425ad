//! Values found by a small number in constant time.

use std::collections::BTreeSet;

pub(in crate::scope) type Id = u32;

/// The lowest free id is used first, so that the highest fall free and their memory is given back.
pub(super) struct Arena<T> {
    values: Vec<Option<Box<T>>>,
    free: BTreeSet<Id>,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { values: Vec::new(), free: BTreeSet::new() }
    }
}

impl<T> Arena<T> {
    pub(super) fn get(&self, id: Id) -> Option<&T> {
        self.values.get(id as usize)?.as_deref()
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.values.get_mut(id as usize)?.as_deref_mut()
    }

    pub(super) fn next_id(&self) -> Id {
        self.free.first().copied().unwrap_or(self.values.len() as Id)
    }

    pub(super) fn insert(&mut self, value: T) -> Id {
        let (id, value) = (self.next_id(), Some(Box::new(value)));
        match self.free.pop_first() {
            Some(_) => self.values[id as usize] = value,
            None => self.values.push(value),
        }
        id
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Box<T>> {
        let value = self.values.get_mut(id as usize)?.take()?;
        self.free.insert(id);
        let highest = self.values.len();
        while self.values.pop_if(|value| value.is_none()).is_some() {}
        if self.values.len() < highest {
            self.free.split_off(&(self.values.len() as Id));
        }
        if self.values.len() < self.values.capacity() / 4 {
            self.values.shrink_to_fit();
        }
        Some(value)
    }
}
