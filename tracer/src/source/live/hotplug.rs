//! Notices CPUs that go offline or come online. The kernel's per-CPU events die with their CPU, and
//! neither `poll` nor their counts show it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::sys::cpus;

/// How often every CPU is looked at regardless, as a suspend takes them offline unannounced.
const FULL_CHECK_NS: u64 = 2_000_000_000;

pub struct Hotplug {
    /// The count of the kernel's device announcements, which is cheap to read.
    announcements: Option<File>,
    announced: [u8; 24],
    checked: u64,
    /// For each online CPU, the inode of a sysfs folder that is made anew whenever it comes online.
    lives: BTreeMap<u32, u64>,
}

impl Hotplug {
    pub fn new() -> Self {
        let announcements = File::open("/sys/kernel/uevent_seqnum").ok();
        Self { announcements, announced: [0; 24], checked: 0, lives: lives() }
    }

    pub fn online(&self) -> Vec<u32> {
        self.lives.keys().copied().collect()
    }

    /// The CPUs that have come online since the last call, even if they were online then too.
    pub fn arrivals(&mut self, now: u64) -> Vec<u32> {
        let mut announced = [0; 24];
        let known =
            self.announcements.as_ref().is_some_and(|file| file.read_at(&mut announced, 0).is_ok());
        if known && announced == self.announced && now - self.checked < FULL_CHECK_NS {
            return Vec::new();
        }
        (self.announced, self.checked) = (announced, now);
        let before = std::mem::replace(&mut self.lives, lives());
        self.lives
            .iter()
            .filter(|(cpu, life)| before.get(cpu) != Some(life))
            .map(|(&cpu, _)| cpu)
            .collect()
    }

    /// Has a CPU reported again, as it could not be set up.
    pub fn retry(&mut self, cpu: u32) {
        self.lives.remove(&cpu);
    }
}

fn lives() -> BTreeMap<u32, u64> {
    let life = |cpu| {
        fs::metadata(format!("/sys/devices/system/cpu/cpu{cpu}/topology"))
            .map_or(0, |folder| folder.ino())
    };
    cpus::online().unwrap_or_default().into_iter().map(|cpu| (cpu, life(cpu))).collect()
}
