//! The rows of a state that is being filled, kept in memory until they can be loaded all at once.

use super::{Address, Condition, Cursor, Direction, KeyedRows, Placer, State, StateIndex};
use crate::batch::sorted::Place;
use crate::batch::{Image, Value, Values};
use hashbrown::HashMap;
use std::cell::RefCell;
use std::ops::Range;

/// It can be searched only by its locator, and shows each write at once.
pub struct UnstoredRows<'a>(RefCell<Contents<'a>>);

struct Contents<'a> {
    placer: Placer<'a>,
    images: Vec<u8>,
    /// By address: its image unless it was deleted, and the row before it that has its place.
    rows: Vec<(Option<Range<usize>>, Option<usize>)>,
    last: HashMap<Place, usize>,
}

impl<'a> UnstoredRows<'a> {
    pub fn new(placer: Placer<'a>) -> Self {
        Self(RefCell::new(Contents { placer, images: Vec::new(), rows: Vec::new(), last: HashMap::new() }))
    }

    pub fn size(&self) -> usize {
        let contents = self.0.borrow();
        contents.images.len() + size_of_val(&contents.rows[..]) + contents.last.len() * size_of::<(Place, usize)>()
    }

    pub fn store_in(&self, state: &dyn State) {
        let contents = self.0.borrow();
        for image in contents.rows.iter().filter_map(|(image, _)| image.clone()) {
            state.write(None, Some(&Image(&contents.images[image]).collect::<Values>()));
        }
    }
}

impl KeyedRows for UnstoredRows<'_> {
    fn find(&self, _: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        let mut next = self.0.borrow().last.get(&place).copied();
        while let Some(address) = next {
            // A visit may write.
            let (image, before) = self.0.borrow().rows[address].clone();
            let image = image.map(|image| self.0.borrow().images[image].to_vec());
            let goes_on = image.is_none_or(|image| visit(address as Address, &Image(&image).collect::<Values>()));
            next = before.filter(|_| goes_on);
        }
    }

    /// An update keeps the row's key.
    fn write(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        let Contents { placer, images, rows, last } = &mut *self.0.borrow_mut();
        let start = images.len();
        new.into_iter().flatten().for_each(|value| Image::append(images, value));
        let image = new.map(|_| start..images.len());
        match (old, new) {
            (Some((address, _)), _) => rows[address as usize].0 = image,
            (None, Some(row)) => rows.push((image, last.insert(placer.place(row), rows.len()))),
            (None, None) => {}
        }
    }
}

impl State for UnstoredRows<'_> {
    fn is_empty(&self) -> bool {
        self.0.borrow().rows.is_empty()
    }

    fn scan(&self, _: StateIndex, _: Vec<Vec<Condition<'static>>>, _: Direction) -> Cursor<'_> {
        unreachable!("its layout has no order")
    }

    fn publish(&self) {}
}
