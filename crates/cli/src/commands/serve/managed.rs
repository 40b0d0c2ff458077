//! `keelwork serve --managed`, whose life is tied to the host that started it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::{io, thread};

use keelwork::{CancelReason, Cancellation};

use crate::failure::Failure;

/// Any free port on loopback.
pub(super) const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// The system closes the host's end of the pipe however the host ends, so no server is left behind.
pub(super) fn stop_when_stdin_closes(stop: Cancellation) -> Result<(), Failure> {
    let watch = move || {
        // A pipe that cannot be read is as good as closed.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop.cancel(CancelReason::Shutdown);
    };
    thread::Builder::new().spawn(watch).map(drop).map_err(|cause| Failure::system("start a thread", &cause))
}
