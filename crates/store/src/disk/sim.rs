//! A disk in memory that keeps no promise it has not made: at a power cut each unsynced sector
//! and each unsynced change of name survives or not by itself.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Access, Disk, DiskFile, Space};

const SECTOR: usize = 512;

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

type Inode = Arc<Mutex<Content>>;

struct State {
    rng: fastrand::Rng,
    capacity: u64,
    names: BTreeMap<String, Inode>,
    synced_names: BTreeMap<String, Inode>,
    /// Each is atomic: a name that goes, and a name that comes.
    unsynced_names: Vec<NameChange>,
    /// Changes that may still succeed before the disk stops.
    steps_left: Option<u64>,
    stopped_at: Option<String>,
    ignored_syncs: Option<&'static str>,
    next_sync_fails: bool,
    /// How many calls there have been of each kind.
    calls: BTreeMap<String, u64>,
    fault: Option<Fault>,
    failed: Vec<String>,
    /// A file, and a place in it that cannot be read.
    bad_sector: Option<(String, u64)>,
}

/// Calls that are to fail. A write that does may have been done in part.
#[derive(Clone, Debug)]
pub struct Fault {
    /// It starts at the `nth` call of this kind, such as `read weir.segment`, counted from 1.
    pub call: String,
    pub nth: u64,
    pub how: ErrorKind,
    /// For this many calls, of any kind.
    pub lasts: u64,
}

impl Fault {
    /// Only a call that could need room can find the disk full.
    fn can_strike(&self, call: &str) -> bool {
        self.how != ErrorKind::StorageFull
            || ["create", "write", "sync", "rename"].iter().any(|action| call.starts_with(action))
    }
}

type NameChange = (Option<String>, Option<(String, Inode)>);

#[derive(Default)]
struct Content {
    current: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

fn overwrite(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    file.resize(file.len().max(at + bytes.len()), 0);
    file[at..][..bytes.len()].copy_from_slice(bytes);
}

fn change(names: &mut BTreeMap<String, Inode>, (goes, comes): NameChange) {
    goes.map(|name| names.remove(&name));
    names.extend(comes);
}

fn describe(action: &str, name: &str) -> String {
    let kind = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    format!("{action} {kind}").trim().into()
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: fastrand::Rng::with_seed(seed),
            capacity: 1 << 40,
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            steps_left: None,
            stopped_at: None,
            ignored_syncs: None,
            next_sync_fails: false,
            calls: BTreeMap::new(),
            fault: None,
            failed: Vec::new(),
            bad_sector: None,
        })))
    }

    /// A disk that durably holds these files.
    pub fn with_files(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let disk = Self::new(1);
        let inode = |synced: Vec<u8>| Content { current: synced.clone(), synced, unsynced: vec![] };
        let names = files.into_iter().map(|(name, bytes)| (name, Arc::new(inode(bytes).into())));
        let names: BTreeMap<_, _> = names.collect();
        disk.0.lock().synced_names = names.clone();
        disk.0.lock().names = names;
        disk
    }

    /// A disk that holds a copy of a real directory.
    pub fn load(dir: &Path) -> io::Result<Self> {
        let read = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?))
        };
        fs::read_dir(dir)?.map(read).collect::<io::Result<Vec<_>>>().map(Self::with_files)
    }

    /// Makes a real directory hold these files, but for the reserve, and no others.
    pub fn save(&self, dir: &Path) -> io::Result<()> {
        _ = fs::remove_dir_all(dir);
        fs::create_dir_all(dir)?;
        let mut files = self.files().into_iter().filter(|(name, _)| name != "weir.reserve");
        files.try_for_each(|(name, bytes)| fs::write(dir.join(name), bytes))
    }

    /// With `None`, the disk works again.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.0.lock().fault = fault;
    }

    /// A fault for each call that has been made of this disk.
    pub fn faults(&self, how: ErrorKind, lasts: u64) -> Vec<Fault> {
        let calls = self.0.lock().calls.clone().into_iter();
        let each = calls.flat_map(|(call, count)| (1..=count).map(move |nth| (call.clone(), nth)));
        let faults = each.map(|(call, nth)| Fault { call, nth, how, lasts });
        faults.filter(|fault| fault.can_strike(&fault.call)).collect()
    }

    /// The calls that were made to fail, such as `read weir.segment`.
    pub fn failed(&self) -> Vec<String> {
        self.0.lock().failed.clone()
    }

    /// Fails every read that includes this byte.
    pub fn spoil_sector(&self, name: &str, at: u64) {
        self.0.lock().bad_sector = Some((name.into(), at));
    }

    /// Lets `steps` more changes succeed, then fails every one until a restart.
    pub fn stop_after(&self, steps: u64) {
        self.0.lock().steps_left = Some(steps);
    }

    /// The step at which the disk stopped, such as `sync weir.segment`.
    pub fn stopped_at(&self) -> Option<String> {
        self.0.lock().stopped_at.clone()
    }

    /// Comes back as after a kill: what was unsynced is still there, and still unsynced.
    pub fn restart(&self) {
        let mut state = self.0.lock();
        (state.steps_left, state.stopped_at) = (None, None);
    }

    /// Comes back as after a power cut.
    pub fn cut_power(&self) {
        self.restart();
        let state = &mut *self.0.lock();
        let rng = &mut state.rng;
        let mut survival = || [0.0, 0.5, 0.95, 1.0][rng.usize(..4)];
        let (names, sectors) = (survival(), survival());
        for name_change in state.unsynced_names.drain(..).filter(|_| rng.f64() < names) {
            change(&mut state.synced_names, name_change);
        }
        state.names = state.synced_names.clone();
        for inode in state.names.values() {
            let file = &mut *inode.lock();
            for (at, bytes) in file.unsynced.drain(..) {
                let kept = bytes.chunks(SECTOR).enumerate().filter(|_| rng.f64() < sectors);
                kept.for_each(|(i, sector)| overwrite(&mut file.synced, at + i * SECTOR, sector));
            }
            file.current = file.synced.clone();
        }
    }

    /// Makes syncs of files whose names start with `prefix` do nothing; `.` is the directory.
    pub fn ignore_syncs(&self, prefix: &'static str) {
        self.0.lock().ignored_syncs = Some(prefix);
    }

    /// Fails one sync of a file. Trying it again would seem to work.
    pub fn fail_next_sync(&self) {
        self.0.lock().next_sync_fails = true;
    }

    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity = bytes;
    }

    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.lock();
        state.names.iter().map(|(name, file)| (name.clone(), file.lock().current.clone())).collect()
    }

    /// Damages a file behind the store's back.
    pub fn tamper(&self, name: &str, damage: impl FnOnce(&mut Vec<u8>)) {
        let state = self.0.lock();
        let file = &mut *state.names[name].lock();
        damage(&mut file.current);
        file.synced = file.current.clone();
    }

    fn call(&self, action: &str, name: &str) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        let (call, State { calls, fault, failed, .. }) = (describe(action, name), &mut *state);
        *calls.entry(call.clone()).or_default() += 1;
        if let Some(fault) = fault
            && calls.get(&fault.call) >= Some(&fault.nth)
            && fault.lasts > 0
            && fault.can_strike(&call)
        {
            fault.lasts -= 1;
            failed.push(call);
            return Err(fault.how.into());
        }
        Ok(state)
    }

    /// A call that changes something.
    fn step(&self, action: &str, name: &str) -> io::Result<MutexGuard<'_, State>> {
        self.call(action, name).and_then(|state| Self::unless_stopped(state, action, name))
    }

    fn unless_stopped<'a>(
        mut state: MutexGuard<'a, State>,
        action: &str,
        name: &str,
    ) -> io::Result<MutexGuard<'a, State>> {
        match &mut state.steps_left {
            Some(0) => {
                state.stopped_at.get_or_insert_with(|| describe(action, name));
                return Err(io::Error::other("the simulated disk has stopped"));
            }
            Some(steps) => *steps -= 1,
            None => {}
        }
        Ok(state)
    }
}

impl State {
    fn used(&self) -> u64 {
        self.names.values().map(|file| file.lock().current.len() as u64).sum()
    }

    fn find(&self, name: &str) -> io::Result<Inode> {
        self.names.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn change(&mut self, name_change: NameChange) {
        change(&mut self.names, name_change.clone());
        self.unsynced_names.push(name_change);
    }

    fn syncs(&self, name: &str) -> bool {
        !self.ignored_syncs.is_some_and(|prefix| name.starts_with(prefix))
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("sim")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.call("list", ".")?.names.keys().cloned().collect())
    }

    fn len(&self, name: &str) -> io::Result<u64> {
        Ok(self.call("measure", name)?.find(name)?.lock().current.len() as u64)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        match access {
            Access::Create => {
                self.step("create", name)?.change((None, Some((name.into(), Inode::default()))));
            }
            _ => drop(self.call("open", name)?),
        }
        let inode = self.0.lock().find(name)?;
        Ok(Box::new(SimFile { disk: self.clone(), name: name.into(), inode, access }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.step("rename", from)?;
        let inode = state.find(from)?;
        state.change((Some(from.into()), Some((to.into(), inode))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.step("remove", name)?;
        state.find(name)?;
        state.change((Some(name.into()), None));
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.step("sync", ".")?;
        if state.syncs(".") {
            state.synced_names = state.names.clone();
            state.unsynced_names.clear();
        }
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        let state = self.call("measure", ".")?;
        Ok(Space { free: state.capacity.saturating_sub(state.used()), total: state.capacity })
    }
}

struct SimFile {
    disk: SimDisk,
    name: String,
    inode: Inode,
    access: Access,
}

impl DiskFile for SimFile {
    fn read_at(&self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        let state = self.disk.call("read", &self.name)?;
        if let Some((name, bad)) = &state.bad_sector
            && *name == self.name
            && (at..at + buffer.len() as u64).contains(bad)
        {
            return Err(io::Error::other("a bad sector"));
        }
        let file = self.inode.lock();
        let bytes = file.current.get(at as usize..at as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let put = |bytes: &[u8]| {
            let mut file = self.inode.lock();
            overwrite(&mut file.current, at as usize, bytes);
            file.unsynced.push((at as usize, bytes.into()));
        };
        let half = bytes.len() / 2 / SECTOR * SECTOR;
        let state = self.disk.call("write", &self.name).inspect_err(|_| put(&bytes[..half]))?;
        let state = SimDisk::unless_stopped(state, "write", &self.name)?;
        let aligned =
            (at | bytes.len() as u64 | bytes.as_ptr().addr() as u64).is_multiple_of(super::BLOCK);
        if self.access == Access::Read || (self.access == Access::WriteDirect && !aligned) {
            return Err(ErrorKind::InvalidInput.into());
        }
        let growth =
            (at + bytes.len() as u64).saturating_sub(self.inode.lock().current.len() as u64);
        if growth > 0 && state.used() + growth > state.capacity {
            return Err(ErrorKind::StorageFull.into());
        }
        put(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.step("sync", &self.name)?;
        if std::mem::take(&mut state.next_sync_fails) {
            return Err(ErrorKind::StorageFull.into());
        }
        if state.syncs(&self.name) {
            let file = &mut *self.inode.lock();
            file.unsynced.drain(..).for_each(|(at, bytes)| overwrite(&mut file.synced, at, &bytes));
        }
        Ok(())
    }
}
