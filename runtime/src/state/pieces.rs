//! Counts who uses each piece of one kind, such as each page.

/// Who can use a piece. It is free once no one does.
#[derive(Clone, Copy)]
pub(super) enum User {
    /// A sequence, or a snapshot that is being read or written. The piece cannot be taken from it.
    Holder,
    /// The tree of prefixes, which gives the piece up when another needs the room.
    Tree,
}

#[derive(Default)]
pub(super) struct Pieces {
    /// For each piece that the stores have room for, how many of each kind of [`User`] it has.
    users: Vec<[u32; 2]>,
    /// The last is taken first, so that memory that was never touched stays so.
    free: Vec<u32>,
    held: usize,
}

impl Pieces {
    pub fn capacity(&self) -> usize {
        self.users.len()
    }

    pub fn free(&self) -> usize {
        self.free.len()
    }

    /// The pieces that have a holder.
    pub fn held(&self) -> usize {
        self.held
    }

    pub fn is_held(&self, number: u32) -> bool {
        self.users[number as usize][User::Holder as usize] > 0
    }

    /// Notes that the stores have grown.
    pub fn extend_to(&mut self, capacity: usize) {
        let added = self.capacity() as u32..capacity as u32;
        self.users.extend(added.clone().map(|_| [0; 2]));
        self.free.splice(..0, added.rev());
    }

    /// Gives a free piece to a holder.
    pub fn take(&mut self) -> Option<u32> {
        let number = self.free.pop()?;
        self.add(User::Holder, number);
        Some(number)
    }

    /// The piece must have a user already.
    pub fn add(&mut self, user: User, number: u32) {
        self.held -= usize::from(self.is_held(number));
        self.users[number as usize][user as usize] += 1;
        self.held += usize::from(self.is_held(number));
    }

    pub fn remove(&mut self, user: User, number: u32) {
        self.held -= usize::from(self.is_held(number));
        self.users[number as usize][user as usize] -= 1;
        self.held += usize::from(self.is_held(number));
        if self.users[number as usize] == [0; 2] {
            self.free.push(number);
        }
    }
}
