//! How much memory the process has, and how much it may have.

use std::fs;
use std::path::{Path, PathBuf};

use engine::Machine;
use rustix::process::{Resource, getrlimit};

pub fn inspect(io_backend: &'static str) -> Machine {
    let info = rustix::system::sysinfo();
    let memory = info.totalram * u64::from(info.mem_unit);
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let limit = cgroup_limit(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"));
    // The kernel does not enforce this one, but it tells as well what the process is meant to take.
    let own_limit = getrlimit(Resource::Rss).current;
    let (resident, file_backed) = resident_bytes();
    Machine {
        memory,
        process_bound: limit.into_iter().chain(own_limit).fold(memory, u64::min),
        startup_memory: resident - file_backed,
        io_backend,
    }
}

/// Resident bytes, and the part of them that is mapped from files.
pub fn resident_bytes() -> (usize, usize) {
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let mut pages = statm.split(' ').skip(1).map(|field| field.parse().unwrap_or(0));
    let mut next = || pages.next().unwrap_or(0) * rustix::param::page_size();
    (next(), next())
}

/// The least memory limit of the process's cgroup and those above it, under either version of cgroups.
fn cgroup_limit(membership: &str, mounts: &str) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
        let (kind, file) = match controllers {
            "" => ("cgroup2", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => ("cgroup", "memory.limit_in_bytes"),
            _ => return None,
        };
        let (mount, own) = mounts.lines().find_map(|mount| locate(mount, kind, path))?;
        let groups = own.ancestors().take_while(|group| group.starts_with(mount));
        groups.filter_map(|group| fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()).min()
    });
    limits.min()
}

/// If a line of `mountinfo` is a memory hierarchy of this kind: its mount point, and where the cgroup `path` is in it.
fn locate<'a>(mount: &'a str, kind: &str, path: &str) -> Option<(&'a Path, PathBuf)> {
    let (place, source) = mount.split_once(" - ")?;
    let [_, _, _, root, point, ..] = place.split(' ').collect::<Vec<_>>()[..] else { return None };
    let [found, _, options] = source.split(' ').collect::<Vec<_>>()[..] else { return None };
    let has_memory = found == kind && (kind == "cgroup2" || options.split(',').any(|name| name == "memory"));
    // A container is often shown only its own group, mounted as the root.
    let inside = Path::new(path).strip_prefix(root).unwrap_or(Path::new(""));
    has_memory.then(|| (Path::new(point), Path::new(point).join(inside)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, mount: &str, files: &[(&str, &str)]) -> Option<u64> {
        let dir = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
            fs::write(dir.path().join(path), text).unwrap();
        }
        cgroup_limit(membership, &mount.replace('@', dir.path().to_str().unwrap()))
    }

    #[test]
    fn the_tightest_group_above_the_process_counts() {
        let mount = "20 1 0:5 / /dev rw - devtmpfs udev rw\n30 20 0:26 / @ rw shared:4 - cgroup2 cgroup2 rw";
        let files = [("a/memory.max", "900\n"), ("a/b/memory.max", "500\n"), ("a/b/c/memory.max", "max\n")];
        assert_eq!(limit("0::/a/b/c\n", mount, &files), Some(500));
        assert_eq!(limit("0::/other\n", mount, &files), None);
    }

    #[test]
    fn a_container_finds_its_own_group_at_the_mount_point() {
        let mount =
            "29 20 0:25 /docker/x /cpu ro - cgroup cgroup rw,cpu\n30 20 0:26 /docker/x @ ro - cgroup cgroup rw,memory";
        let membership = "5:cpu:/docker/x\n4:memory:/docker/x\n0::/\n";
        assert_eq!(limit(membership, mount, &[("memory.limit_in_bytes", "268435456\n")]), Some(256 << 20));
    }
}
