//! Does `ethtool -K DEVICE tx off`, by generic netlink, since the `ethtool` crate cannot set features.
//!
//! A veth leaves checksums for a later device to finish. The userspace datapath does not finish them, so it
//! would deliver packets that their receiver drops.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink};

// From `linux/genetlink.h` and `linux/ethtool_netlink.h`.
const CONTROL: u16 = 0x10;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;
const SET_FEATURES: u8 = 12;
const HEADER: u16 = 1;
const DEVICE_NAME: u16 = 2;
const WANTED: u16 = 3;
const BITS: u16 = 3;
const BIT: u16 = 1;
const BIT_NAME: u16 = 2;
const NESTED: u16 = 0x8000;

pub fn disable_checksums(device: &str) -> io::Result<()> {
    let socket =
        rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::GENERIC))?;
    let family = request(&socket, CONTROL, GET_FAMILY, &text(FAMILY_NAME, "ethtool"))?;
    let family =
        find(&family, FAMILY_ID).and_then(<[u8]>::first_chunk).ok_or(io::ErrorKind::InvalidData)?;

    // A bit that is named without a value is cleared.
    let bits = ["tx-checksum-ip-generic", "tx-checksum-sctp"];
    let bits = bits.map(|name| attribute(NESTED | BIT, &text(BIT_NAME, name))).concat();
    let attributes = [
        attribute(NESTED | HEADER, &text(DEVICE_NAME, device)),
        attribute(NESTED | WANTED, &attribute(NESTED | BITS, &bits)),
    ];
    request(&socket, u16::from_ne_bytes(*family), SET_FEATURES, &attributes.concat()).map(drop)
}

/// The attributes of the reply.
fn request(socket: &OwnedFd, family: u16, command: u8, attributes: &[u8]) -> io::Result<Vec<u8>> {
    const REQUEST: u16 = 1;
    const ERROR: [u8; 2] = 2_u16.to_ne_bytes();
    let length = (20 + attributes.len() as u32).to_ne_bytes();
    let header =
        [&length[..], &family.to_ne_bytes(), &REQUEST.to_ne_bytes(), &[0; 8], &[command, 1, 0, 0]];
    rustix::net::send(socket, &[&header.concat(), attributes].concat(), SendFlags::empty())?;
    let mut reply = vec![0; 1 << 15];
    let (length, _) = rustix::net::recv(socket, &mut reply[..], RecvFlags::empty())?;
    let (header, attributes) =
        reply[..length].split_first_chunk::<20>().ok_or(io::ErrorKind::InvalidData)?;
    // The header has the message's type at byte 4. That of an error ends with the negated errno.
    let errno = header.last_chunk().filter(|_| header[4..6] == ERROR);
    errno.map_or(Ok(attributes.to_vec()), |&errno| {
        Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(errno)))
    })
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let (&length, rest) = attributes.split_first_chunk()?;
        let length = usize::from(u16::from_ne_bytes(length)).max(4);
        if u16::from_ne_bytes(*rest.first_chunk()?) == wanted {
            return attributes.get(4..length);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
