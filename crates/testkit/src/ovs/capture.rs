//! A dummy port records each frame that it sends in a pcap file. This module reads that file while
//! it grows, and returns each whole frame once.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::Frame;

const FILE_HEADER: u64 = 24;
const RECORD_HEADER: usize = 16;

/// A pcap file that is still being written, in this machine's byte order.
#[derive(Debug)]
pub(super) struct Capture {
    file: File,
    /// The start of a record that was not yet whole.
    unread: Vec<u8>,
}

impl Capture {
    pub fn open(path: &Path) -> Self {
        let mut file = File::open(path).expect("the port has no capture");
        file.seek(SeekFrom::Start(FILE_HEADER)).expect("cannot seek in a capture");
        Self { file, unread: Vec::new() }
    }

    /// The frames since the last call.
    pub fn take(&mut self) -> Vec<Frame> {
        self.file.read_to_end(&mut self.unread).expect("cannot read a capture");
        let (mut frames, mut rest) = (Vec::new(), &self.unread[..]);
        while let Some((&[.., a, b, c, d], body)) = rest.split_first_chunk::<RECORD_HEADER>()
            && let Some((frame, next)) =
                body.split_at_checked(u32::from_ne_bytes([a, b, c, d]) as usize)
        {
            frames.push(Frame::from(frame.to_vec()));
            rest = next;
        }
        self.unread = rest.to_vec();
        frames
    }
}
