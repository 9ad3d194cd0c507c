//! Tells which file systems answer `open` and `stat` without leaving the kernel.

use std::fs::File;

use parking_lot::RwLock;

/// `statfs` magic numbers.
const MEMORY: [u32; 2] = [
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
];
const DISK: [u32; 9] = [
    0x0000_ef53, // ext2, ext3, ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0xf2f5_2010, // F2FS
    0x2fc1_2fc1, // ZFS
    0xca45_1a4e, // bcachefs
    0x794c_7630, // overlayfs
    0xe0f5_e1e2, // EROFS
    0x7371_7368, // SquashFS
];
const MAX_REMEMBERED_DEVICES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Storage {
    Memory,
    Disk,
    /// NFS, FUSE and whatever else is not known to be local.
    Remote,
}

#[derive(Default)]
pub(super) struct Mounts {
    by_device: RwLock<Vec<(u64, Storage)>>,
}

impl Mounts {
    /// The storage behind `file`, which is on `device`.
    pub(super) fn storage(&self, file: &File, device: u64) -> Storage {
        if let Some((_, storage)) = self.by_device.read().iter().find(|(d, _)| *d == device) {
            return *storage;
        }
        let storage = match rustix::fs::fstatfs(file).map(|stats| stats.f_type as u32) {
            Ok(magic) if MEMORY.contains(&magic) => Storage::Memory,
            Ok(magic) if DISK.contains(&magic) => Storage::Disk,
            _ => Storage::Remote,
        };
        let mut by_device = self.by_device.write();
        if by_device.len() >= MAX_REMEMBERED_DEVICES {
            by_device.clear();
        }
        by_device.push((device, storage));
        storage
    }
}
