//! A contiguous part of a file and the memory it is read into.
//!
//! The memory is never zeroed. The vector's length covers only what the kernel has
//! written, so uninitialised bytes cannot reach a caller.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use bytes::{Buf, Bytes};
use libc::{c_long, c_ulong};

/// Offsets, lengths and addresses of `O_DIRECT` reads are multiples of this.
pub(super) const DIRECT_ALIGNMENT: usize = 4096;

/// Whether a read may wait for the device.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Yes,
    No,
}

/// The error for a file that ends before the size it had when the call began.
pub(super) fn truncated() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file was truncated while it was being read")
}

/// Positions in an extent count from `offset`, which is `memory[padding]`.
pub(super) struct Extent {
    /// Where reading starts in the file.
    offset: u64,
    /// The positions that were asked for. They start at 0 unless the extent is aligned.
    wanted: Range<usize>,
    /// How far reads may go: `wanted.end`, rounded up if the extent is aligned.
    room: usize,
    padding: usize,
    memory: Vec<u8>,
}

impl Extent {
    /// Allocates for `range`, widened to whole blocks if `aligned`.
    pub(super) fn new(range: Range<u64>, aligned: bool) -> io::Result<Self> {
        let too_large = || {
            let message = format!("cannot allocate memory for range {range:?}");
            io::Error::new(io::ErrorKind::OutOfMemory, message)
        };
        let (offset, end, slack) = if aligned {
            let block = DIRECT_ALIGNMENT as u64;
            let offset = range.start - range.start % block;
            (offset, range.end.next_multiple_of(block), DIRECT_ALIGNMENT)
        } else {
            (range.start, range.end, 0)
        };
        let room = usize::try_from(end - offset).map_err(|_| too_large())?;
        let mut memory = Vec::<u8>::new();
        memory.try_reserve_exact(room.saturating_add(slack)).map_err(|_| too_large())?;
        let padding = match aligned {
            true => memory.as_ptr().addr().wrapping_neg() % DIRECT_ALIGNMENT,
            false => 0,
        };
        memory.resize(padding, 0);
        Ok(Self {
            offset,
            wanted: (range.start - offset) as usize..(range.end - offset) as usize,
            room,
            padding,
            memory,
        })
    }

    /// How many bytes have been read, from position 0 on.
    pub(super) fn filled(&self) -> usize {
        self.memory.len() - self.padding
    }

    /// How many bytes must be read.
    pub(super) fn needed(&self) -> usize {
        self.wanted.end
    }

    /// How many bytes may be read.
    pub(super) fn room(&self) -> usize {
        self.room
    }

    pub(super) fn is_full(&self) -> bool {
        self.filled() >= self.needed()
    }

    /// The file offset and the address of `position`. The address is valid for writes up to
    /// [`Self::room`] until the extent is dropped or consumed; moving it does not matter.
    pub(super) fn target(&mut self, position: usize) -> (u64, *mut u8) {
        let base = self.memory.as_mut_ptr();
        let address = base.wrapping_add(self.padding + position);
        (self.offset + position as u64, address)
    }

    /// Records that the extent is full.
    ///
    /// # Safety
    ///
    /// Every position from [`Self::filled`] to [`Self::needed`] has been written.
    pub(super) unsafe fn assume_full(&mut self) {
        // SAFETY: `needed <= room` is within the capacity, and the caller vouches for the bytes.
        unsafe { self.memory.set_len(self.padding + self.needed()) }
    }

    /// Appends up to `limit` bytes with one system call, and returns how many.
    pub(super) fn read_more(
        &mut self,
        file: impl AsFd,
        limit: usize,
        wait: Wait,
    ) -> io::Result<usize> {
        let filled = self.filled();
        let (offset, address) = self.target(filled);
        let buffer =
            libc::iovec { iov_base: address.cast(), iov_len: limit.min(self.room - filled) };
        let (call, flags) = match wait {
            Wait::Yes => (libc::SYS_preadv, 0),
            Wait::No => (libc::SYS_preadv2, libc::RWF_NOWAIT),
        };
        // SAFETY: the kernel writes at most `iov_len` bytes at `iov_base`, which is spare
        // capacity of `memory`. The call is raw because older C libraries lack `preadv2`.
        // The offset goes as a low and a high word; 64-bit kernels ignore the high one.
        let result = unsafe {
            libc::syscall(
                call,
                c_long::from(file.as_fd().as_raw_fd()),
                &raw const buffer,
                1 as c_ulong,
                offset as c_ulong,
                (offset >> 32) as c_ulong,
                c_long::from(flags),
            )
        };
        let count = usize::try_from(result).map_err(|_| io::Error::last_os_error())?;
        // SAFETY: the kernel initialised `count <= iov_len` bytes after the current length.
        unsafe { self.memory.set_len(self.memory.len() + count) };
        Ok(count)
    }

    /// The bytes that were asked for. The extent must be full.
    pub(super) fn into_bytes(mut self) -> Bytes {
        self.memory.truncate(self.padding + self.wanted.end);
        let mut bytes = Bytes::from(self.memory);
        bytes.advance(self.padding + self.wanted.start);
        bytes
    }
}
