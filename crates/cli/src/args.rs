//! The command line. The shell's flags are those of datafusion-cli.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Parser, Subcommand};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreMode;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;

use crate::catalog::CatalogArgs;

/// A SQL shell on DataFusion whose Parquet scans cost only what a query touches.
#[derive(Debug, Parser)]
#[command(name = "fastscan", version, args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    pub subcommand: Option<Command>,
    #[command(flatten)]
    pub shell: ShellArgs,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write a wide table and time queries on it, in stock DataFusion and with fastscan
    Demo(crate::demo::DemoArgs),
    /// Drop an Iceberg table and delete its files
    Purge(crate::purge::PurgeArgs),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum PlugIn {
    Footer,
    Statistics,
    Nested,
    Uring,
}

#[derive(Debug, clap::Args)]
pub struct ShellArgs {
    /// Run plain DataFusion, with none of the plug-ins
    #[arg(long)]
    pub stock: bool,

    /// Leave a plug-in out. `footer` takes with it `statistics` and `nested`, which need it
    #[arg(long, value_enum, value_name = "PLUG_IN", conflicts_with = "stock")]
    pub without: Vec<PlugIn>,

    /// Run these statements and exit, stopping at the first that fails
    #[arg(short, long, num_args = 0.., value_parser = NonEmptyStringValueParser::new())]
    pub command: Vec<String>,

    /// Run the statements in these files as they are read, and exit
    #[arg(short, long, num_args = 0..)]
    pub file: Vec<PathBuf>,

    /// Run these files first. Without -c or -f, they take the place of ~/.datafusionrc
    #[arg(short, long, num_args = 0..)]
    pub rc: Option<Vec<PathBuf>>,

    /// The folder that relative paths start from
    #[arg(short = 'p', long)]
    pub data_path: Option<PathBuf>,

    /// A folder that keeps schemas, statistics and the bytes of remote files for later runs
    #[arg(long, value_name = "DIR", env = "FASTSCAN_CACHE_DIR")]
    pub cache_dir: Option<PathBuf>,

    /// Rows in each batch
    #[arg(short, long)]
    pub batch_size: Option<NonZeroUsize>,

    /// The memory that queries may use, such as 10g. Caches then take at most half as much
    #[arg(short, long, value_parser = size)]
    pub memory_limit: Option<usize>,

    /// How operators share that memory: greedy or fair
    #[arg(long, default_value_t = PoolType::Greedy)]
    pub mem_pool_type: PoolType,

    /// How many of the largest consumers to name when memory runs out; 0 tracks none
    #[arg(long, default_value_t = 3)]
    pub top_memory_consumers: usize,

    /// The disk space that queries may spill to, such as 10g
    #[arg(short, long, value_parser = size)]
    pub disk_limit: Option<usize>,

    /// How results are printed
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    pub format: PrintFormat,

    /// The most rows to print of each result: a number, or inf [default: 40 for a table on a
    /// terminal, otherwise inf]
    #[arg(long)]
    pub maxrows: Option<MaxRows>,

    /// Print only results, errors, and a notice when a result is cut short
    #[arg(short, long)]
    pub quiet: bool,

    /// Highlight SQL in the interactive shell
    #[arg(long)]
    pub color: bool,

    #[command(flatten)]
    pub catalog: CatalogArgs,

    /// Report requests to object stores: disabled, summary or trace
    #[arg(long, default_value_t = InstrumentedObjectStoreMode::Disabled)]
    pub object_store_profiling: InstrumentedObjectStoreMode,
}

fn size(text: &str) -> Result<usize, &'static str> {
    datafusion_fastscan_common::parse_size(text).ok_or("expected a size such as 512m or 10g")
}
