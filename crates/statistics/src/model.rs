//! What statistics are: what a query can ask for, and how the answers are held.
//!
//! DataFusion keeps a value for every column of every file. Here a column's statistics exist only
//! once a query has asked for them, and they are held as Arrow arrays with a row for each file.
//! A wide table so costs only the columns in use, and one pass over the arrays prunes all files.

pub(crate) mod column;
pub(crate) mod files;
pub(crate) mod request;
pub(crate) mod value;
