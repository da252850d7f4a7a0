//! The bits of an identity, and how they are handed out. [`FreeBits`] gives out each bit at most
//! once, so no two fields overlap.

use std::ops::BitOrAssign;

use smallvec::SmallVec;

use crate::flow::{Match, Register, Term};

/// The most registers in an identity: two identities and the control register fill all but one.
const MAX_REGISTERS: usize = 7;

/// The first register holds four fixed flags, then free flags, then the class.
const FREE_FLAGS: std::ops::Range<u8> = 4..12;

/// What is known about one address. Bit `n` is bit `n % 32` of register `n / 32`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Identity(pub [u32; MAX_REGISTERS]);

impl Identity {
    pub const MAX_REGISTERS: usize = MAX_REGISTERS;

    const fn first(bits: u32) -> Self {
        let mut identity = [0; MAX_REGISTERS];
        identity[0] = bits;
        Self(identity)
    }
}

impl BitOrAssign for Identity {
    fn bitor_assign(&mut self, other: Self) {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            *ours |= theirs;
        }
    }
}

/// Values for some bits of an identity.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub value: Identity,
    pub mask: Identity,
}

impl Pattern {
    /// The address is a local pod's.
    pub const LOCAL: Self = Self::flag(Self::LOCAL_BIT);
    pub const LOCAL_BIT: u8 = 0;
    /// The address is this node's own.
    pub const HOST: Self = Self::flag(Self::HOST_BIT);
    pub const HOST_BIT: u8 = 1;
    /// The address is a pod's, known or not. It is set only while a rule asks.
    pub const POD: Self = Self::flag(2);
    /// In the client's identity only: the server has the same address, which is a local pod's.
    pub const HAIRPIN: Self = Self::flag(Self::HAIRPIN_BIT);
    pub const HAIRPIN_BIT: u8 = 3;
    pub const CLASS_BITS: u8 = 32 - FREE_FLAGS.end;

    const fn flag(bit: u8) -> Self {
        Self { value: Identity::first(1 << bit), mask: Identity::first(1 << bit) }
    }

    pub fn class(id: u32) -> Self {
        let shift = FREE_FLAGS.end;
        Self { value: Identity::first(id << shift), mask: Identity::first(u32::MAX << shift) }
    }

    /// Both patterns, or `None` if they disagree.
    pub fn and(mut self, other: Self) -> Option<Self> {
        let clash =
            |at: usize| (self.value.0[at] ^ other.value.0[at]) & self.mask.0[at] & other.mask.0[at];
        if (0..MAX_REGISTERS).any(|at| clash(at) != 0) {
            return None;
        }
        self.value |= other.value;
        self.mask |= other.mask;
        Some(self)
    }

    /// The match on the identity in `registers`.
    pub fn matching(&self, registers: &[Register]) -> Match {
        let terms = registers.iter().zip(self.value.0).zip(self.mask.0);
        terms.fold(Match::any(), |matches, ((&register, value), mask)| {
            matches.with(Term::masked(register, value.into(), mask.into()))
        })
    }
}

/// Where a field is. Its bytes need not be neighbours, so that no free byte goes to waste.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum FieldBits {
    Bit(u8),
    /// The lowest bit of each byte, the least significant byte first.
    Bytes(SmallVec<[u8; 4]>),
}

impl FieldBits {
    pub fn holding(&self, value: u32) -> Pattern {
        let mut pattern = Pattern::default();
        let mut write = |bit: u8, value: u32, mask: u32| {
            let (register, shift) = (usize::from(bit / 32), bit % 32);
            pattern.value.0[register] |= (value & mask) << shift;
            pattern.mask.0[register] |= mask << shift;
        };
        match self {
            Self::Bit(bit) => write(*bit, value, 1),
            Self::Bytes(bytes) => {
                for (&at, byte) in bytes.iter().zip(value.to_le_bytes()) {
                    write(at, byte.into(), 0xff);
                }
            }
        }
        pattern
    }
}

/// The bits of an identity that no field has yet.
///
/// A field looks first where its digest points, so that one more seldom moves the others.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct FreeBits {
    /// Each position, and whether it is free.
    bytes: Vec<(u8, bool)>,
    flags: Vec<(u8, bool)>,
}

impl FreeBits {
    pub fn new(registers: usize) -> Self {
        Self {
            bytes: (4..4 * registers).map(|byte| (8 * byte as u8, true)).collect(),
            flags: FREE_FLAGS.map(|bit| (bit, true)).collect(),
        }
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.bytes.iter().filter(|(_, free)| *free).count()
    }

    pub(super) fn take_bytes(&mut self, count: usize, digest: u64) -> Option<FieldBits> {
        if self.free_bytes() < count {
            return None;
        }
        // The last bytes go to flags first, so that one more flag seldom moves a field.
        let home = digest.checked_rem((self.bytes.len() - self.bytes.len() / 6) as u64)?;
        (0..count).map(|_| take(&mut self.bytes, home)).collect::<Option<_>>().map(FieldBits::Bytes)
    }

    pub(super) fn take_bit(&mut self, digest: u64) -> Option<FieldBits> {
        if self.flags.iter().all(|(_, free)| !free) {
            let last = self.bytes.iter().rposition(|(_, free)| *free)?;
            let byte = take(&mut self.bytes, last as u64)?;
            self.flags = (byte..byte + 8).map(|bit| (bit, true)).collect();
        }
        take(&mut self.flags, digest).map(FieldBits::Bit)
    }
}

fn take(positions: &mut [(u8, bool)], digest: u64) -> Option<u8> {
    let home = digest.checked_rem(positions.len() as u64)?;
    let (before, from_home) = positions.split_at_mut(home as usize);
    let (position, free) = from_home.iter_mut().chain(before).find(|(_, free)| *free)?;
    *free = false;
    Some(*position)
}
