//! Runs each shape on each store in turn, and prints the medians.

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use datafusion_fastscan_uring::{IoUringObjectStore, RingMode, UringOptions};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use rand::{SeedableRng, rngs::SmallRng, seq::SliceRandom};
use tokio::runtime::Runtime;

use crate::Result;
use crate::data::{CALLERS, Data, LARGE};
use crate::shapes::{Call, Kind, SHAPES, Shape};

const ROUNDS: usize = 15;
const FIO_SHAPE: &str = "uncached 32 x 16 KiB";
const FIO_VARIANTS: [&str; 3] = ["--direct=0", "--direct=1", "--registerfiles"];

/// The store of each caller.
type Contender = [Arc<dyn ObjectStore>; CALLERS];

pub fn run() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|a| a != "--bench").collect();
    let selected =
        |shape: &&Shape| words.is_empty() || words.iter().any(|w| shape.name.contains(w));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(CALLERS).build()?;
    let data = Data::create()?;
    let store = |ring, direct_io| -> Result<Arc<dyn ObjectStore>> {
        let options = UringOptions { ring, direct_io, ..UringOptions::default() };
        let store = IoUringObjectStore::with_options(LocalFileSystem::new(), options)?;
        Ok(Arc::new(store))
    };
    let shared = |store| -> Contender { std::array::from_fn(|_| Arc::clone(&store)) };
    let stores = [
        shared(Arc::new(LocalFileSystem::new())),
        shared(store(RingMode::Required, false)?),
        shared(store(RingMode::Off, false)?),
        shared(store(RingMode::Required, true)?),
        [store(RingMode::Required, false)?, store(RingMode::Required, false)?],
    ];

    println!("Microseconds a call and speed-up over LocalFileSystem, median of {ROUNDS} rounds.");
    let columns = "LocalFileSystem | this store | speed-up | ring off | direct_io | two rings";
    println!("| {:30} | {columns} |", "Shape");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let mut fio_report = None;
    for shape in SHAPES.iter().filter(selected) {
        // The others differ only in how they read what is not cached.
        let stores = &stores[..if shape.is_uncached() { stores.len() } else { 2 }];
        let (times, fio) = measure(&runtime, &data, shape, stores)?;
        let speed_up = |index: usize| match times.get(index) {
            Some(own) => format!("{:.2}x", median_ratio(&times[0], own)),
            None => String::new(),
        };
        println!(
            "| {:30} | {:15.1} | {:10.1} | {:>8} | {:>8} | {:>9} | {:>9} |",
            shape.name,
            median(times[0].clone()),
            median(times[1].clone()),
            speed_up(1),
            speed_up(2),
            speed_up(3),
            speed_up(4),
        );
        if shape.name == FIO_SHAPE {
            fio_report = Some(describe_fio(&fio, &times));
        }
    }
    if let Some(report) = fio_report {
        println!("\n{FIO_SHAPE}: {report}");
    }
    Ok(())
}

/// Microseconds a call in each round.
type Times = Vec<f64>;

/// The times of each store, and of each variant of `fio` where it applies.
fn measure(
    runtime: &Runtime,
    data: &Data,
    shape: &Shape,
    stores: &[Contender],
) -> Result<(Vec<Times>, [Times; 3])> {
    let root = Path::from_filesystem_path(data.root())?;
    let mut times = vec![Times::new(); stores.len()];
    let mut fio = FIO_VARIANTS.map(|_| Times::new());
    let mut order: Vec<_> = (0..stores.len()).collect();
    let mut random = SmallRng::seed_from_u64(0);
    data.warm()?;
    for round in 0..ROUNDS {
        let plans: Vec<Arc<[Call]>> =
            (0..shape.callers()).map(|caller| shape.plan(&root, caller, round).into()).collect();
        let mut amounts = Vec::new();
        // A store's time depends a little on which one ran before it.
        order.shuffle(&mut random);
        for &index in &order {
            if shape.is_uncached() {
                data.evict()?;
            }
            let start = Instant::now();
            amounts.push(runtime.block_on(run_callers(&stores[index], &plans))?);
            times[index].push(start.elapsed().as_secs_f64() * 1e6 / shape.calls as f64);
        }
        if amounts.iter().any(|amount| *amount != amounts[0]) {
            return Err(format!("{}: the stores disagree: {amounts:?}", shape.name).into());
        }
        if shape.name == FIO_SHAPE {
            for (times, variant) in fio.iter_mut().zip(FIO_VARIANTS) {
                times.extend(run_fio(data, shape, variant)?);
            }
        }
    }
    Ok((times, fio))
}

async fn run_callers(stores: &Contender, plans: &[Arc<[Call]>]) -> Result<usize> {
    let mut tasks = tokio::task::JoinSet::new();
    for (store, calls) in stores.iter().zip(plans) {
        let (store, calls) = (Arc::clone(store), Arc::clone(calls));
        tasks.spawn(async move {
            let mut amount = 0;
            for call in calls.iter() {
                amount += call.run(store.as_ref()).await?;
            }
            Result::Ok(amount)
        });
    }
    tasks.join_all().await.into_iter().sum()
}

/// What `fio` takes for one call's worth of random reads, with one job for each caller and
/// a call's ranges as its depth. `None` if it is not installed.
fn run_fio(data: &Data, shape: &Shape, variant: &str) -> Result<Option<f64>> {
    let Kind::Ranges(depth, size) = shape.kind else {
        return Ok(None);
    };
    data.evict()?;
    let mut fio = Command::new("fio");
    fio.args(["--minimal", "--readonly", "--thread", "--group_reporting"])
        .args(["--ioengine=io_uring", "--rw=randread", "--invalidate=0", variant])
        .arg(format!("--bs={size}"))
        .arg(format!("--iodepth={depth}"))
        .arg(format!("--number_ios={}", depth * shape.calls));
    for file in data.files(LARGE.0) {
        fio.arg("--name=caller").arg("--filename").arg(file);
    }
    let output = match fio.output() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        output => output?,
    };
    // The eighth field of the terse format is the reads a second.
    let report = String::from_utf8_lossy(&output.stdout);
    let Some(iops) = report.split(';').nth(7).filter(|_| output.status.success()) else {
        return Err(format!("fio failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    };
    Ok(Some((CALLERS * depth) as f64 * 1e6 / iops.parse::<f64>()?))
}

fn describe_fio([buffered, direct, registered]: &[Times; 3], stores: &[Times]) -> String {
    if buffered.is_empty() {
        return "fio is not on PATH".into();
    }
    format!(
        "fio takes {:.0} µs, and this store reaches {:.0}% of its speed. \
         With O_DIRECT on both sides: {:.0} µs and {:.0}%. \
         Registering its files makes fio {:.2}x as fast.",
        median(buffered.clone()),
        100.0 * median_ratio(buffered, &stores[1]),
        median(direct.clone()),
        100.0 * median_ratio(direct, &stores[3]),
        median_ratio(buffered, registered),
    )
}

/// Pairs the times of one round, so that a drift in the machine's speed cancels out.
fn median_ratio(baseline: &[f64], own: &[f64]) -> f64 {
    median(baseline.iter().zip(own).map(|(b, o)| b / o).collect())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
