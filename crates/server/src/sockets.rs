//! The kernel's memory for a connection's buffers.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::RawFd;

use libc::{SK_MEMINFO_RMEM_ALLOC, SK_MEMINFO_WMEM_ALLOC, SK_MEMINFO_WMEM_QUEUED, SOL_SOCKET, socklen_t};
use socket2::Socket;

/// Keeps about so many `bytes` waiting in each direction. What is on its way to a TCP peer is not limited.
pub fn limit_buffers(socket: &Socket, is_unix: bool, bytes: usize) -> io::Result<()> {
    // The kernel doubles a buffer's size, and may pass the mark by a whole packet.
    if is_unix {
        return socket.set_send_buffer_size(bytes / 2);
    }
    socket.set_recv_buffer_size(bytes / 2)?;
    socket.set_tcp_notsent_lowat((bytes / 2) as u32)
}

/// Bytes that wait to be read or acknowledged, with their overhead. Zero if the kernel does not say.
pub fn memory(socket: RawFd) -> usize {
    let mut figures = [0u32; SK_MEMINFO_WMEM_QUEUED as usize + 1];
    let mut size = size_of_val(&figures) as socklen_t;
    // SAFETY: The kernel writes at most `size` bytes.
    unsafe { libc::getsockopt(socket, SOL_SOCKET, libc::SO_MEMINFO, figures.as_mut_ptr().cast(), &mut size) };
    let figure = |place| figures[place as usize] as usize;
    // TCP counts what it has to send in one place, and Unix sockets in the other.
    figure(SK_MEMINFO_RMEM_ALLOC) + figure(SK_MEMINFO_WMEM_QUEUED).max(figure(SK_MEMINFO_WMEM_ALLOC))
}

/// Makes closing the socket drop what it has yet to send.
pub fn abort_on_close(socket: RawFd) {
    set_option(socket, libc::SO_LINGER, libc::linger { l_onoff: 1, l_linger: 0 });
}

/// Makes a TCP socket readable only once it has so many bytes, or has no room for more, or its peer has ended.
pub fn set_low_water(socket: RawFd, bytes: usize) {
    set_option(socket, libc::SO_RCVLOWAT, bytes.max(1) as libc::c_int);
}

/// For options that a socket can do without.
fn set_option<T>(socket: RawFd, name: libc::c_int, value: T) {
    // SAFETY: The kernel reads as many bytes as the value has.
    unsafe { libc::setsockopt(socket, SOL_SOCKET, name, (&raw const value).cast(), size_of::<T>() as socklen_t) };
}
