//! Presses Ctrl-C in the Windows console of the process whose id is given.
//!
//! The event reaches everything that is attached to a console, and only a process that is attached
//! can send it. A test would have to leave its own console for that, so this is a program.

use std::io;

#[cfg(windows)]
fn main() -> io::Result<()> {
    const CTRL_C_EVENT: u32 = 0;
    const ALL_PROCESSES: u32 = 0;

    // SAFETY: These are the signatures that kernel32 documents, and no argument points to memory.
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn FreeConsole() -> i32;
        safe fn AttachConsole(process: u32) -> i32;
        safe fn SetConsoleCtrlHandler(
            handler: Option<extern "system" fn(u32) -> i32>,
            add: i32,
        ) -> i32;
        safe fn GenerateConsoleCtrlEvent(event: u32, group: u32) -> i32;
    }
    let check = |result| if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) };

    let process = std::env::args().nth(1).unwrap_or_default().parse().map_err(io::Error::other)?;
    // This fails only if there is no console to leave.
    FreeConsole();
    check(AttachConsole(process))?;
    // Adding no handler has this process ignore the event.
    check(SetConsoleCtrlHandler(None, 1))?;
    check(GenerateConsoleCtrlEvent(CTRL_C_EVENT, ALL_PROCESSES))
}

#[cfg(not(windows))]
fn main() -> io::Result<()> {
    Err(io::Error::other("this is for Windows; use `kill -INT`"))
}
