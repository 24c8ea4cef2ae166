//! Running one test on the disk and on PostgreSQL.

/// Makes two tests of each function, which takes a way to get the `--db` of a new database.
macro_rules! on_both_databases {
    ($($name:ident,)+) => {$(
        mod $name {
            #[test]
            fn on_disk() {
                let (directory, count) = (tempfile::tempdir().unwrap(), std::cell::Cell::new(0));
                let name = || count.replace(count.get() + 1).to_string();
                super::$name(&|| directory.path().join(name()).to_str().unwrap().into());
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                let server = crate::server::Server::start();
                super::$name(&|| server.database());
            }
        }
    )+};
}

pub(crate) use on_both_databases;

pub type NewDatabase<'a> = &'a dyn Fn() -> String;
