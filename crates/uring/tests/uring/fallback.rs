//! The store in a sandbox that refuses its system calls, as Docker's default profile does.

#![allow(unsafe_code)]

use std::sync::Mutex;

use datafusion_fastscan_uring::{Backend, IoUringObjectStore, RingMode, UringOptions};
use object_store::ObjectStore;

use crate::support::{Fixture, in_own_process, ring_only, ring_threads, runtime};

/// Makes `call` fail with `errno` in this thread and those it starts.
fn refuse(call: libc::c_long, errno: i32) {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let refusal = libc::SECCOMP_RET_ERRNO | errno as u32;
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        instruction(libc::BPF_RET, 0, refusal),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads `program` and `filter`, which outlive the call.
    let results = unsafe {
        [
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused),
            libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program),
        ]
    };
    assert_eq!(results, [0, 0]);
}

fn assert_readable(fixture: &Fixture, store: &IoUringObjectStore) {
    let path = fixture.write("data", "0123456789");
    let answers = runtime().block_on(store.get_ranges(&path, &[7..9, 0..2]));
    assert_eq!(answers.unwrap(), ["78", "01"]);
}

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn assert_falls_back_without(call: libc::c_long) {
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    refuse(call, libc::EPERM);

    let fixture = Fixture::new();
    for _ in 0..2 {
        let store = fixture.store(ring_only());
        assert_readable(&fixture, &store);
        assert_eq!(store.counters().fallbacks, 1);
        let Backend::Fallback { reason } = store.backend() else {
            panic!("the ring was refused");
        };
        assert!(reason.starts_with("cannot set up io_uring: "), "{reason}");
        assert_eq!(ring_threads(), 0);
    }
    assert_eq!(WARNINGS.0.lock().unwrap().len(), 1);

    let strict = UringOptions { ring: RingMode::Required, ..<_>::default() };
    let error = IoUringObjectStore::with_options(fixture.local.clone(), strict).unwrap_err();
    assert!(error.to_string().contains("required but unavailable"));
}

#[test]
fn when_setup_is_refused() {
    in_own_process("fallback::when_setup_is_refused", || {
        assert_falls_back_without(libc::SYS_io_uring_setup);
    });
}

#[test]
fn when_entering_is_refused() {
    in_own_process("fallback::when_entering_is_refused", || {
        assert_falls_back_without(libc::SYS_io_uring_enter);
    });
}

#[test]
fn without_non_blocking_opens_and_reads() {
    in_own_process("fallback::without_non_blocking_opens_and_reads", || {
        refuse(libc::SYS_openat2, libc::ENOSYS);
        refuse(libc::SYS_preadv2, libc::ENOSYS);
        let fixture = Fixture::new();
        let store = fixture.store(<_>::default());
        assert_readable(&fixture, &store);
        let counters = store.counters();
        assert_eq!(counters.inline_reads, 0);
        assert_eq!(counters.ring_reads + counters.fallbacks, 1);
    });
}

#[test]
fn on_a_file_system_without_nowait() {
    in_own_process("fallback::on_a_file_system_without_nowait", || {
        refuse(libc::SYS_preadv2, libc::EOPNOTSUPP);
        let fixture = Fixture::new();
        let store = fixture.store(<_>::default());
        assert_readable(&fixture, &store);
        assert_eq!(store.counters().fallbacks, 1);
    });
}
