//! The catalog on real stores and a real disk.
#![cfg(test)]

mod commits;
mod faults;
mod faulty;
mod fixture;
mod history;
mod objects;
mod opening;
mod scans;
