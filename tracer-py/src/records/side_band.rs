//! The classes of the records that are not samples.

use ptrace_live::internal::model::itrace::TraceError;
use ptrace_live::internal::model::record::{Body, FileId, Mmap, kind};
use ptrace_live::internal::model::wire::Cursor;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use pyo3::{IntoPyObjectExt, PyClass};

use super::call_return::CallReturn;
use super::event::AnyEvent;
use super::held::Held;
use crate::convert::text;

/// Defines a class, and its repr from a closure-like body over its fields.
macro_rules! class {
    (
        $(#[$doc:meta])*
        $class:ident as $name:literal { $($(#[$about:meta])* $field:ident: $type:ty),* $(,)? }
        |$record:pat_param| $repr:expr
    ) => {
        $(#[$doc])*
        #[pyclass(name = $name, module = "perf", frozen, get_all, extends = AnyEvent)]
        pub struct $class { $($(#[$about])* $field: $type),* }

        #[pymethods]
        impl $class {
            fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
                #[allow(unused_variables)]
                let Self { $($field),* } = slf.get();
                let held = slf.as_super().get().held(slf.py())?;
                let $record = held.record();
                Ok($repr)
            }
        }
    };
}

class! {
    /// A task, or the kernel, has mapped a file.
    MmapEvent as "mmap_event" {
        pid: i32, tid: i32, start: u64, len: u64, pgoff: u64, filename: Py<PyString>,
    }
    |_| format!(
        "{{ type: mmap, pid: {pid}, tid: {tid}, start: {start:#x}, length: {len:#x}, \
         offset: {pgoff:#x}, filename: {filename} }}"
    )
}

class! {
    /// A task has mapped a file, which is known either by its inode or by its build id.
    Mmap2Event as "mmap2_event" {
        pid: i32, tid: i32, start: u64, len: u64, pgoff: u64, filename: Py<PyString>,
        prot: u32, flags: u32,
        maj: Option<u32>, min: Option<u32>, ino: Option<u64>, ino_generation: Option<u64>,
        build_id: Option<Py<PyBytes>>,
    }
    |_| format!(
        "{{ type: mmap2, pid: {pid}, tid: {tid}, start: {start:#x}, length: {len:#x}, \
         offset: {pgoff:#x}, flags: {flags:#x}, prot: {prot:#x}, filename: {filename} }}"
    )
}

class! {
    /// A thread has a new name.
    CommEvent as "comm_event" { pid: i32, tid: i32, comm: Py<PyString> }
    |_| format!("{{ type: comm, pid: {pid}, tid: {tid}, comm: {comm} }}")
}

class! {
    /// A thread has started (RECORD_FORK) or ended (RECORD_EXIT).
    TaskEvent as "task_event" { pid: i32, ppid: i32, tid: i32, ptid: i32, time: u64 }
    |record| format!(
        "{{ type: {}, pid: {pid}, ppid: {ppid}, tid: {tid}, ptid: {ptid}, time: {time}}}",
        if record.kind() == kind::FORK { "fork" } else { "exit" }
    )
}

class! {
    /// Records are missing here.
    LostEvent as "lost_event" {
        id: u64,
        /// How many; None where the kernel gave no count.
        lost: Option<u64>,
        /// "ring_full", "cpu_offline", "recursion", "side_band", "dropped", "throttled" or "detached".
        reason: &'static str,
    }
    |_| format!(
        "{{ type: lost, id: {id:#x}, lost: {} }}",
        lost.map_or("None".into(), |lost| format!("{lost:#x}"))
    )
}

class! {
    /// The kernel has stopped an event that sampled too often, or has let it go on.
    ThrottleEvent as "throttle_event" { time: u64, id: u64, stream_id: u64 }
    |record| format!(
        "{{ type: {}throttle, time: {time}, id: {id}, stream_id: {stream_id} }}",
        if record.kind() == kind::THROTTLE { "" } else { "un" }
    )
}

class! {
    /// An inherited counter was read as its thread ended.
    ReadEvent as "read_event" { pid: i32, tid: i32 }
    |_| format!("{{ type: read, pid: {pid}, tid: {tid} }}")
}

class! {
    /// A thread has left a CPU, if `misc` has RECORD_MISC_SWITCH_OUT, or else has come to it.
    SwitchEvent as "context_switch_event" {
        /// The process on the other side; None unless the event watches a whole CPU.
        next_prev_pid: Option<i32>,
        /// The thread on the other side; None unless the event watches a whole CPU.
        next_prev_tid: Option<i32>,
    }
    |record| format!(
        "{{ type: context_switch, {}switch_out: {} }}",
        next_prev_pid.zip(*next_prev_tid).map_or(String::new(), |(pid, tid)| {
            format!("next_prev_pid: {pid}, next_prev_tid: {tid}, ")
        }),
        u8::from(matches!(record.body(), Body::Switch(switch) if switch.out))
    )
}

class! {
    /// One counter's value, in a file from `perf stat record`.
    StatEvent as "stat_event" { id: u64, cpu: u32, thread: u32, val: u64, ena: u64, run: u64 }
    |_| format!(
        "{{ type: stat, id: {id}, cpu: {cpu}, thread: {thread}, val: {val}, ena: {ena}, \
         run: {run} }}"
    )
}

class! {
    /// The end of an interval (0) or of the whole run (1), in a file from `perf stat record`.
    StatRoundEvent as "stat_round_event" { stat_round_type: u64, time: u64 }
    |_| format!("{{ type: stat_round, type: {stat_round_type}, time: {time} }}")
}

class! {
    /// A stretch of an instruction trace could not be decoded.
    TraceErrorEvent as "auxtrace_error_event" {
        /// Where decoding stopped; 0 if that is not known.
        ip: u64,
        /// "missing_binary", "overflow", "lost" or "bad_trace".
        reason: String,
        message: String,
    }
    |_| format!("{{ type: auxtrace_error, ip: {ip:#x}, reason: {reason} }}")
}

/// Makes the object, once the record is no longer borrowed.
type Finish = Box<dyn FnOnce(Python<'_>, Held) -> PyResult<Py<PyAny>>>;

fn finish<T: PyClass<BaseType = AnyEvent>>(fields: T) -> Option<Finish> {
    Some(Box::new(|py, held| Py::new(py, AnyEvent::of(held).add_subclass(fields))?.into_py_any(py)))
}

pub fn wrap(py: Python<'_>, held: Held) -> PyResult<Option<Py<PyAny>>> {
    parse(py, &held).map(|finish| finish(py, held)).transpose()
}

fn parse(py: Python<'_>, held: &Held) -> Option<Finish> {
    let record = held.record();
    let mut cursor = Cursor::new(record.payload());
    match (record.body(), held.kind()) {
        (Body::Mmap(map), _) => mmap(py, &map, record.kind()),
        (Body::Comm(comm), _) => finish(CommEvent {
            pid: comm.pid as i32,
            tid: comm.tid as i32,
            comm: text(py, comm.name),
        }),
        (Body::Fork(task) | Body::Exit(task), _) => {
            let [pid, ppid, tid, ptid] =
                [task.pid, task.ppid, task.tid, task.ptid].map(|id| id as i32);
            finish(TaskEvent { pid, ppid, tid, ptid, time: task.time })
        }
        (Body::Switch(switch), _) => {
            let (next_prev_pid, next_prev_tid) =
                switch.other.map(|(pid, tid)| (pid as i32, tid as i32)).unzip();
            finish(SwitchEvent { next_prev_pid, next_prev_tid })
        }
        (Body::Lost(loss), kind::LOST | kind::LOST_SAMPLES) => {
            let id = if record.kind() == kind::LOST { cursor.u64() } else { record.sample_id().id };
            finish(LostEvent {
                id: id.unwrap_or(u64::MAX),
                lost: loss.count,
                reason: loss.reason.name(),
            })
        }
        (_, kind::THROTTLE | kind::UNTHROTTLE) => finish(ThrottleEvent {
            time: cursor.u64()?,
            id: cursor.u64()?,
            stream_id: cursor.u64()?,
        }),
        (_, kind::READ) => {
            finish(ReadEvent { pid: cursor.u32()? as i32, tid: cursor.u32()? as i32 })
        }
        (_, kind::STAT) => finish(StatEvent {
            id: cursor.u64()?,
            cpu: cursor.u32()?,
            thread: cursor.u32()?,
            val: cursor.u64()?,
            ena: cursor.u64()?,
            run: cursor.u64()?,
        }),
        (_, kind::STAT_ROUND) => {
            finish(StatRoundEvent { stat_round_type: cursor.u64()?, time: cursor.u64()? })
        }
        _ => match TraceError::of(&record) {
            Some(TraceError { ip, reason, message, .. }) => finish(TraceErrorEvent {
                ip: ip.unwrap_or(0),
                reason: reason.into(),
                message: message.into(),
            }),
            None => finish(CallReturn::of(py, held)?),
        },
    }
}

fn mmap(py: Python<'_>, map: &Mmap<'_>, record_kind: u32) -> Option<Finish> {
    let Mmap { start, len, pgoff, prot, flags, .. } = *map;
    let (pid, tid, filename) = (map.pid as i32, map.tid as i32, text(py, map.path));
    if record_kind == kind::MMAP {
        return finish(MmapEvent { pid, tid, start, len, pgoff, filename });
    }
    let (maj, min, ino, ino_generation) = match map.file {
        FileId::Inode { major, minor, inode, generation } => {
            (Some(major), Some(minor), Some(inode), Some(generation))
        }
        _ => Default::default(),
    };
    let build_id = map.file.build_id().map(|id| PyBytes::new(py, id).unbind());
    finish(Mmap2Event {
        pid,
        tid,
        start,
        len,
        pgoff,
        filename,
        prot,
        flags,
        maj,
        min,
        ino,
        ino_generation,
        build_id,
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<MmapEvent>()?;
    module.add_class::<Mmap2Event>()?;
    module.add_class::<CommEvent>()?;
    module.add_class::<TaskEvent>()?;
    module.add_class::<LostEvent>()?;
    module.add_class::<ThrottleEvent>()?;
    module.add_class::<ReadEvent>()?;
    module.add_class::<SwitchEvent>()?;
    module.add_class::<StatEvent>()?;
    module.add_class::<TraceErrorEvent>()?;
    module.add_class::<StatRoundEvent>()
}
