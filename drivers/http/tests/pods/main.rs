//! The whole driver, as processes of the `http_auth` example on real Redis.

mod cluster;
mod crowds;
mod example;
mod faults;
mod file;
mod flush;
mod init;
mod interop;
mod managed;
mod redis_store;
mod sentinel;
mod uploads;
