//! Rules out files, row groups and pages by their metadata, before any data is read.
//!
//! `files` runs before a file is opened. `row_groups` then chooses among its row groups, by their
//! bounds (`leaves`) and their bloom filters (`bloom`), and among the pages of each as its turn
//! comes. A dynamic filter tightens while the scan runs, so only what is about to be read is tested
//! again. Testing everything that is left at each change would take quadratic time.

mod bloom;
pub(crate) mod files;
pub(crate) mod leaves;
pub(crate) mod order;
pub(crate) mod row_groups;
