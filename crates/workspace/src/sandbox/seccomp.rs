//! The system calls that would lead out of the namespaces, or fill a disk at once.

use keelwork_core::Result;
use seccompiler::SeccompCmpOp::{Eq, Gt, MaskedEq};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter};
use seccompiler::{SeccompRule, sock_filter};

use super::unavailable;

const REFUSED: [libc::c_long; 13] = [
    // These make sockets without the socket call.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // These reach into other processes.
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    // The session keyring is inherited from the host.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // These are common ways into the kernel.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
];

/// x32 has the same architecture tag as x86-64, and its own numbers from here on.
const FIRST_X32_CALL: u32 = 0x4000_0000;

/// The filter as `bwrap --seccomp` reads it. A refused call fails with `EPERM`; one of another architecture kills.
pub(super) fn filter(allows_unix_sockets: bool, disk_room: u64) -> Result<Vec<u8>> {
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let rules = compile(refuse.clone(), allows_unix_sockets, disk_room).map_err(|cause| {
        unavailable(format_args!("the seccomp filter cannot be built: {cause}"), "Use x86-64, AArch64 or RISC-V")
    })?;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let no_x32 = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, FIRST_X32_CALL),
        step(libc::BPF_RET | libc::BPF_K, 0, refuse.into()),
    ];
    let encode =
        |step: sock_filter| [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat();
    Ok(no_x32.into_iter().chain(rules).flat_map(encode).collect())
}

fn compile(refuse: SeccompAction, allows_unix_sockets: bool, disk_room: u64) -> Result<BpfProgram, BackendError> {
    let when = |argument, compare, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, compare, value as u64)?])
    };
    // No namespace stops a connection to the hypervisor.
    let mut sockets = vec![when(0, Eq, libc::AF_VSOCK)?];
    let mut calls: Vec<_> = REFUSED.map(|call| (call, vec![])).into();
    if !allows_unix_sockets {
        sockets.push(when(0, Eq, libc::AF_UNIX)?);
        // Either end of a datagram pair can send to any path. Stream pairs stay, since event loops need them.
        let pairs = vec![when(1, MaskedEq(0xf), libc::SOCK_DGRAM)?, when(1, MaskedEq(0xf), libc::SOCK_RAW)?];
        calls.push((libc::SYS_socketpair, pairs));
    }
    calls.push((libc::SYS_socket, sockets));
    // One such call could fill a disk between two checks.
    let too_long = SeccompCondition::new(3, SeccompCmpArgLen::Qword, Gt, disk_room)?;
    calls.push((libc::SYS_fallocate, vec![SeccompRule::new(vec![too_long])?]));
    #[allow(clippy::useless_conversion, reason = "a call's number has 32 bits on some targets")]
    let rules = calls.into_iter().map(|(call, rules)| (call.into(), rules)).collect();
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
}
