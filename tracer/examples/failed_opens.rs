//! Runs a command, and shows each file that it fails to open. It needs root.
//!
//!     cargo build --example failed_opens && sudo target/debug/examples/failed_opens cat /no/such

use ptrace_live::{Record, Selection, Trace};

fn main() -> ptrace_live::Result<()> {
    let failures = Selection::new().events("syscalls:sys_enter_openat").spans().filter("ret < 0");
    let mut session = Trace::new(failures)
        .command(std::env::args_os().skip(1))
        .on_warning(|warning| eprintln!("{warning}"))
        .start()?;

    while let Some(record) = session.next_record()? {
        match record {
            Record::Sample(mut call) => {
                let path = call.decoded("filename").unwrap_or_default();
                println!("{path:?}: {}", call.decoded("errno").unwrap_or_default());
            }
            Record::Lost { count, reason, .. } => eprintln!("lost {count:?}: {}", reason.name()),
            _ => {}
        }
    }
    Ok(())
}
