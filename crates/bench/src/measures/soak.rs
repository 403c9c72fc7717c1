//! A long run of mixed traffic on a full cache that has a replica and takes snapshots. It judges itself.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};

use super::wait::poll;
use super::{KB, LRU, MB, overflow};
use crate::client::Client;
use crate::load::{Load, PATIENCE};
use crate::machine::Cores;
use crate::report::Figure;
use crate::server::{Binary, Server, Settings};
use crate::template::{Sizes, Template};

/// Brief lives are of up to ten seconds, and long ones outlast any run. Keys numbered by `{small}` are used too often
/// to be evicted, so each is trimmed or has a bounded set of members.
const MIX: &str = "8: GET s:{key} | 4: SET s:{key} {value} | 2: SET s:{key} {value} PX {small}0 \
    | SET s:{key} {value} EX {small}000 | DEL s:{key} | INCR n:{key} | SET lock:{key} token NX PX {small}0 \
    | 2: HSET h:{key} f:{item} {value} | HGETALL h:{key} | HSETEX ht:{small} PX {small}0 FIELDS 1 f:{item} v \
    | RPUSH l:{key} {value}; PEXPIRE l:{same} {small}00 | LPOP l:{key} \
    | RPUSH queue {value}; LTRIM queue -5000 -1 | SADD t:{key} 8x m:{item} | SPOP t:{key} \
    | SADD members m:{small}:{item}; SREM members m:{small}:{item} | ZADD z:{key} {small} m:{item} \
    | ZINCRBY board {small} m:{small}:{item} | ZRANGE board 0 9 | XADD x:{key} * f {value} \
    | XADD events MAXLEN ~ 5000 * f {value} | PFADD p:{key} m:{item} \
    | MULTI; SET s:{key} {value}; INCR n:{same}; EXEC | EVAL $script 1 n:{key}";
const SCRIPT: &[u8] = b"redis.call('INCR', KEYS[1]) return redis.call('PEXPIRE', KEYS[1], 5000)";
const VALUES: Sizes = Sizes::Between(16, 2 * KB);
const ITEMS: u64 = 20;
/// One command in so many is on a value that has pages of its own.
const LARGE_MIX: &str = "SET big:{key} {value} PX {small}0 | GET big:{key}";
const LARGE_VALUES: Sizes = Sizes::Between(32 * KB, 512 * KB);
const LARGE_RARITY: u64 = 2000;

const TICK: Duration = Duration::from_millis(20);
const SAMPLES: u32 = 240;
const SAMPLES_PER_SNAPSHOT: u32 = 6;
/// From the second quarter of the run to the last, the median of resident memory may grow by this factor.
const FLAT: f64 = 1.02;
const WORKERS: u32 = 2;
/// Resident memory that no account holds. Each worker has 1 MB to receive into, and its allocator a partly used page
/// for each size: 40 of 64 KB, and 13 of 512 KB.
const UNACCOUNTED: u64 = WORKERS as u64 * 10 * MB as u64;
/// What the connection that asks may hold.
const OWN_BUFFERS: u64 = 128 * KB as u64;

/// Runs mixed types, TTLs, eviction, snapshots and a replica. Fails unless resident memory stays flat, the accounts
/// add up, and both sides end with the same data.
#[derive(Parser)]
#[command(bin_name = "plimsoll-bench soak", no_binary_name = true)]
struct Options {
    /// Plimsoll's binary
    server: PathBuf,

    /// Length of the run
    #[arg(long, value_name = "S", default_value_t = 1200, value_parser = value_parser!(u64).range(1..=86_400))]
    seconds: u64,

    /// Commands per second
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = value_parser!(u64).range(1..=10_000_000))]
    rate: u64,

    /// maxmemory
    #[arg(long, value_name = "MB", default_value_t = 64, value_parser = value_parser!(u64).range(16..=16_384))]
    megabytes: u64,
}

pub fn run(arguments: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let (options, cores) = (Options::parse_from(arguments), Cores::allowed()?);
    let flags = "--enable-debug-command yes --repl-diskless-sync-delay 0".split(' ').map(String::from).collect();
    let (binary, limit) =
        (Binary { name: String::new(), path: options.server.clone(), flags }, options.megabytes << 20);
    let settings = Settings { cache: Some((limit, LRU)), workers: Some(WORKERS), ..Settings::default() };
    let primary = Server::start(&binary, &settings, &cores)?;
    let replica = Server::start(&binary, &Settings { replica_of: Some(primary.port()), ..settings }, &cores)?;
    await_replica(&primary, &replica)?;
    overflow(&primary, VALUES, limit, 0)?;

    let samples = drive(&options, &primary, &replica)?;
    let mut verdicts = vec![check_coverage(&primary), check_equal(&primary, &replica)];
    for (name, server, samples) in [("primary", &primary, &samples[0]), ("replica", &replica, &samples[1])] {
        verdicts.extend([check_flat(name, samples), check_resident(name, server)]);
    }
    verdicts.push(check_emptied(&primary, &replica));
    for verdict in &verdicts {
        match verdict {
            Ok(finding) => println!("ok      {finding}"),
            Err(failure) => println!("FAILED  {failure:#}"),
        }
    }
    Ok(if verdicts.iter().all(Result::is_ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Sends the traffic, and returns each server's resident bytes at even intervals.
fn drive(options: &Options, primary: &Server, replica: &Server) -> Result<[Vec<u64>; 2]> {
    let keys = options.megabytes * 1000;
    let mut mix = Template::with_literals(MIX, keys, VALUES, &[("script", SCRIPT)])?.with_items(ITEMS);
    let mut large_mix = Template::new(LARGE_MIX, options.megabytes, LARGE_VALUES)?;
    let (mut client, mut samples) = (primary.client()?, [Vec::new(), Vec::new()]);
    let (began, mut sent, mut sent_large) = (Instant::now(), 0, 0);
    for sample in 1..=SAMPLES {
        // Connections come and go too.
        let mut load = Load::connect(&primary.tcp(), 20, 16)?;
        while began.elapsed() < Duration::from_secs(options.seconds) * sample / SAMPLES {
            let due = (began.elapsed().as_secs_f64() * options.rate as f64) as u64;
            sent += load.run(&mut mix, due.saturating_sub(sent), TICK)?.commands;
            sent_large += load.run(&mut large_mix, sent / LARGE_RARITY - sent_large, PATIENCE)?.commands;
            sleep(TICK);
        }
        samples[0].push(primary.resident_bytes()?);
        samples[1].push(replica.resident_bytes()?);
        if sample % SAMPLES_PER_SNAPSHOT == 0 && !is_saving(&mut client)? {
            client.call("BGSAVE")?;
        }
        if sample % (SAMPLES / 12) == 0 {
            let [ours, theirs] = samples.each_ref().map(|samples| megabytes(samples[samples.len() - 1]));
            eprintln!("{:>5} s: primary {ours}, replica {theirs}", began.elapsed().as_secs());
        }
    }
    let cores = (primary.cpu_time()? + replica.cpu_time()?).div_duration_f64(began.elapsed());
    println!("{} commands in {} s, for which the servers took {cores:.2} cores", sent + sent_large, options.seconds);
    poll(primary, "the last snapshot did not end", |client| Ok(!is_saving(client)?))?;
    Ok(samples)
}

fn is_saving(client: &mut Client) -> Result<bool> {
    Ok(client.number_in("persistence", "rdb_bgsave_in_progress")? > 0)
}

fn megabytes(bytes: u64) -> Figure {
    Figure::megabytes(bytes as f64)
}

fn await_replica(primary: &Server, replica: &Server) -> Result<()> {
    let offset = primary.client()?.info_number("master_repl_offset")?;
    poll(replica, "the replica did not catch up", |client| {
        Ok(client.call("INFO replication")?.contains("master_link_status:up")
            && client.info_number("slave_repl_offset")? >= offset)
    })
}

/// A second full sync would hide a replica that had gone astray.
fn check_coverage(primary: &Server) -> Result<String> {
    let mut client = primary.client()?;
    let fields = ["evicted_keys", "expired_keys", "rdb_saves", "rdb_saves_consecutive_failures", "sync_full"];
    let [evicted, expired, saves, failures, syncs] = numbers(&mut client, fields)?;
    let finding = format!("{evicted} keys evicted, {expired} expired, {saves} snapshots, {syncs} full sync");
    ensure!(evicted > 0 && expired > 0 && saves > 0 && failures == 0 && syncs == 1, "{finding}, {failures} failures");
    Ok(finding)
}

fn numbers<const N: usize>(client: &mut Client, fields: [&str; N]) -> Result<[u64; N]> {
    let mut numbers = [0; N];
    for (number, field) in numbers.iter_mut().zip(fields) {
        *number = client.info_number(field)?;
    }
    Ok(numbers)
}

/// The digests differ for as long as brief lives are ending.
fn check_equal(primary: &Server, replica: &Server) -> Result<String> {
    poll(primary, "the replica's data did not come to equal the primary's", |client| {
        sleep(Duration::from_secs(1));
        await_replica(primary, replica)?;
        Ok(client.call("DEBUG DIGEST")? == replica.client()?.call("DEBUG DIGEST")?)
    })?;
    Ok(format!("both sides have the same digest, of {} keys", primary.client()?.key_count()?))
}

fn check_flat(name: &str, samples: &[u64]) -> Result<String> {
    let medians: Vec<u64> = samples.chunks(samples.len() / 4).map(median).collect();
    let quarters: Vec<_> = medians.iter().map(|&bytes| megabytes(bytes).to_string()).collect();
    let most = megabytes(samples.iter().copied().max().unwrap_or(0));
    let finding = format!("the {name}'s resident memory by quarters: {}, and at most {most}", quarters.join(", "));
    ensure!(medians[3] as f64 <= medians[1] as f64 * FLAT, "{finding}");
    Ok(finding)
}

fn median(samples: &[u64]) -> u64 {
    *samples.to_vec().select_nth_unstable(samples.len() / 2).1
}

/// The accounts against the kernel's count.
fn check_resident(name: &str, server: &Server) -> Result<String> {
    let mut client = server.client()?;
    client.call("MEMORY PURGE")?;
    sleep(TICK * 10);
    let accounted: u64 = numbers(&mut client, ["used_memory", "mem_slack"])?.iter().sum();
    let resident = server.anonymous_bytes()?;
    let finding = format!("the {name} accounts for {} of its {}", megabytes(accounted), megabytes(resident));
    ensure!(accounted.abs_diff(resident) <= UNACCOUNTED, "{finding}");
    Ok(finding)
}

/// Whatever an account has failed to give back is all that it holds once the keys are gone.
fn check_emptied(primary: &Server, replica: &Server) -> Result<String> {
    // The backlog keeps the large values that it names, until it has been written over.
    overflow(primary, VALUES, 8 * MB as u64, 0)?;
    primary.client()?.call("FLUSHALL")?;
    await_replica(primary, replica)?;
    for server in [primary, replica] {
        let (fields, mut left) = (["used_memory_dataset", "mem_frozen_values", "mem_snapshot", "mem_leases"], [0; 4]);
        let emptied = poll(server, "the accounts did not empty after FLUSHALL", |client| {
            left = numbers(client, fields)?;
            let [used, beside_data, clients] =
                numbers(client, ["used_memory", "mem_not_counted_for_evict", "mem_clients_normal"])?;
            Ok(left == [0; 4] && used == beside_data && clients <= OWN_BUFFERS)
        });
        emptied.map_err(|failure| failure.context(format!("{fields:?} are {left:?}")))?;
    }
    Ok("after FLUSHALL the accounts of data, leases, snapshots and clients are empty on both sides".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_fails_but_warming_up_and_spikes_do_not() {
        let series = |at: fn(u64) -> u64| (0..SAMPLES.into()).map(at).collect::<Vec<_>>();
        assert!(check_flat("primary", &series(|n| 4000 + n)).is_err());
        assert!(check_flat("primary", &series(|n| 4000 + n.min(50) * 20 + n % 6 / 5 * n * 10)).is_ok());
    }
}
