//! Each plug-in through its own extension method, and all of them through `with_fastscan()`.

mod footer {
    mod cache;
    mod damage;
    mod listings;
    mod narrowing;
    mod pinned;
    mod scans;
}
mod nested {
    mod access;
    mod dictionaries;
    mod levels;
    mod lists;
    mod scans;
    mod windows;
}
mod grouping;
mod places;
mod remembering;
mod scan;
mod schemas;
mod session;
mod statistics {
    mod answers;
    mod commits;
    mod folder_values;
    mod folders;
    mod freshness;
    mod layouts;
    mod managed_tables;
    mod nullability;
    mod sources;
    mod writes;
}
mod support;
