//! Workarounds for faults and gaps in DataFusion and Arrow, each of which can go when upstream
//! has changed.

pub mod debug_text;
pub mod dynamic_filters;
pub mod required_fields;
pub mod rereads;
pub mod sort_pushdown;
