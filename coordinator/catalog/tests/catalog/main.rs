//! The catalog on real stores and a real disk.
#![cfg(test)]

mod commits;
mod external;
mod faults;
mod faulty;
mod fixture;
mod foreign;
mod history;
mod objects;
mod opening;
mod restoring;
mod rows;
mod scans;
mod transactions;
mod upkeep;
