//! What the fuzz targets share.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use ptrace_live::internal::event::Catalog;
use ptrace_live::internal::event::pmu::Sources;
use ptrace_live::internal::sink::print::{PrintOptions, Printer, Style};
use ptrace_live::internal::stream::Stream;
use tempfile::TempDir;

/// A directory that stands for the machine's root.
pub fn root() -> &'static Path {
    static ROOT: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    ROOT.path()
}

/// Writes a file under [`root`].
pub fn put(path: &str, content: impl AsRef<[u8]>) {
    let path = root().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The text before the first NUL, and the bytes after it.
pub fn split(input: &[u8]) -> (String, &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    (text.into_owned(), parts.next().unwrap_or_default())
}

/// The events of a machine with one PMU, whose sysfs is under [`root`].
pub fn catalog(vendor_folder: Option<&str>) -> Catalog {
    static SYSFS: LazyLock<()> = LazyLock::new(|| {
        put("sys/devices/system/cpu/online", "0-3");
        for (file, content) in [
            ("type", "4"),
            ("format/event", "config:0-7,32-35"),
            ("format/umask", "config:8-15"),
            ("format/ldlat", "config1:0-15"),
            ("events/loads", "event=0xcd,umask=1,ldlat=?"),
            ("events/slots", "event=0,umask=4"),
        ] {
            put(&format!("sys/bus/event_source/devices/cpu/{file}"), content);
        }
    });
    LazyLock::force(&SYSFS);
    Catalog::with_sources(Sources {
        sysfs: root().join("sys"),
        vendor_folder: vendor_folder.map(|folder| root().join(folder)),
        cpuid: None,
    })
}

/// Prints a stream, with binaries looked for under [`root`], and checks the output's form.
pub fn print(mut stream: Stream, mut options: PrintOptions) {
    /// A few compressed bytes can hold any number of samples.
    const MOST_SAMPLES: u64 = 2000;
    options.symbol.symfs = Some(root().into());
    stream.limit(MOST_SAMPLES);
    let mut output = Vec::new();
    if let Ok(mut printer) = Printer::new(&options, stream.header(), &mut output) {
        let _ = stream.run(&mut printer);
    }
    let output = String::from_utf8(output).expect("the output is UTF-8");
    for line in output.split_terminator('\n') {
        assert!(!line.contains(|c: char| c < ' ' && c != '\t'), "a control character: {line:?}");
        if options.format == Style::Json {
            serde_json::from_str::<serde_json::Value>(line).expect(line);
        }
    }
}
