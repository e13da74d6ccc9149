//! The size of a fleet that has no desired size of its own, as Headcount starts and stops each worker itself.

pub trait Member {
    /// It runs, and has not been asked to stop.
    fn is_live(&self) -> bool;

    /// It has failed, and holds its place until the next start is due.
    fn is_backing_off(&self) -> bool;

    /// It has ended and holds no place, so it can be cleared away.
    fn is_finished(&self) -> bool;
}

pub fn desired_size(members: &[impl Member]) -> u32 {
    members.iter().filter(|member| member.is_live() || member.is_backing_off()).count() as u32
}

/// What brings a fleet to a size.
pub struct Resize<'a, T> {
    pub start: usize,
    pub stop: Vec<&'a T>,
    pub clear: Vec<&'a T>,
}

impl<'a, T: Member> Resize<'a, T> {
    /// `members` is oldest first, and the oldest stay.
    pub fn to(size: u32, members: &'a [T]) -> Self {
        let size = size as usize;
        let live = || members.iter().filter(|member| member.is_live());
        let free_places = size.saturating_sub(live().count());
        let without_a_place = members.iter().filter(|member| member.is_backing_off()).skip(free_places);
        Self {
            start: size.saturating_sub(desired_size(members) as usize),
            stop: live().skip(size).collect(),
            clear: members.iter().filter(|member| member.is_finished()).chain(without_a_place).collect(),
        }
    }
}
