//! Encodes changes to groups, and decodes the groups that a switch reports.

use bytes::{Buf, BufMut};

use super::action;
use super::tlv::{Result, items, put_tlv, put_u16s, put_u32s, take, take_tlv};
use crate::{Bucket, Group, GroupType};

/// In the order of their numbers.
const TYPES: [GroupType; 3] = [GroupType::All, GroupType::Select, GroupType::Indirect];
/// Open vSwitch's own command, which adds a group or replaces it.
const ADD_OR_MODIFY: u16 = 0x8000;
const DELETE: u16 = 2;
const ALL_BUCKETS: u32 = u32::MAX;
const WEIGHT: u16 = 0;

/// Open vSwitch's property `selection_method=dp_hash`, with no parameter. Without it, a select group
/// would not hash UDP's ports, and with over 64 buckets would cost each connection an upcall.
fn properties(group_type: GroupType) -> Vec<u8> {
    const EXPERIMENTER: u16 = 0xffff;
    const NETRONOME: u32 = 0x154d;
    const SELECTION_METHOD: u32 = 1;
    let mut out = Vec::new();
    if group_type == GroupType::Select {
        put_tlv(&mut out, EXPERIMENTER, |out| {
            put_u32s(out, &[NETRONOME, SELECTION_METHOD, 0]);
            out.put_slice(b"dp_hash\0\0\0\0\0\0\0\0\0");
            out.put_u64(0);
        });
    }
    out
}

pub(super) fn put(out: &mut Vec<u8>, group: &Group) {
    let mut buckets = Vec::new();
    for (id, bucket) in (0..).zip(group.buckets()) {
        let (mut actions, mut properties) = (Vec::new(), Vec::new());
        action::put_all(&mut actions, &bucket.actions);
        if group.group_type() == GroupType::Select {
            put_tlv(&mut properties, WEIGHT, |out| put_u16s(out, &[bucket.weight, 0]));
        }
        put_u16s(
            &mut buckets,
            &[8 + actions.len() + properties.len(), actions.len()].map(|length| length as u16),
        );
        buckets.put_u32(id);
        buckets.extend(actions.iter().chain(&properties));
    }
    let number = TYPES.iter().take_while(|&&other| other != group.group_type()).count();
    put_command(out, ADD_OR_MODIFY, number as u8, group.id(), &buckets);
    out.extend(properties(group.group_type()));
}

pub(super) fn put_deletion(out: &mut Vec<u8>, id: u32) {
    put_command(out, DELETE, 0, id, &[]);
}

fn put_command(out: &mut Vec<u8>, command: u16, group_type: u8, id: u32, buckets: &[u8]) {
    out.put_u16(command);
    out.put_slice(&[group_type, 0]);
    out.put_u32(id);
    put_u16s(out, &[buckets.len() as u16, 0]);
    out.put_u32(ALL_BUCKETS);
    out.put_slice(buckets);
}

/// Decodes an `ofp_group_desc`, from after its length. Returns its id, and the group if we could have sent it.
pub(super) fn decode(mut input: &[u8]) -> Result<(u32, Option<Group>)> {
    let (number, id) = (take(&mut input, 2)?[0], input.try_get_u32()?);
    let length = input.try_get_u16()?;
    take(&mut input, 6)?;
    let buckets: Option<Vec<_>> =
        items(take(&mut input, length.into())?, bucket)?.into_iter().collect();
    let parts = TYPES
        .get(usize::from(number))
        .zip(buckets)
        .filter(|&(&known, _)| input == properties(known));
    Ok((id, parts.and_then(|(&group_type, buckets)| Group::new(id, group_type, buckets).ok())))
}

fn bucket(mut input: &[u8]) -> Result<Option<Bucket>> {
    let (length, _id) = (input.try_get_u16()?, input.try_get_u32()?);
    let Some(mut bucket) = action::decode(take(&mut input, length.into())?)?.map(Bucket::new)
    else {
        return Ok(None);
    };
    while !input.is_empty() {
        let (WEIGHT, mut value) = take_tlv(&mut input)? else { return Ok(None) };
        bucket.weight = value.try_get_u16()?;
    }
    Ok(Some(bucket))
}
