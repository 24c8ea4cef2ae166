//! The disk against the store in memory, and both against a list that is scanned.

use nostr_sansio_disk::Config;
use proptest::prelude::*;

use common::databases::{any_case, check};
use common::disk_rig::Rig;
use common::seeded;

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn disk_memory_and_a_scan_agree_across_reopening(case in any_case()) {
        let directory = tempfile::tempdir().unwrap();
        check(case, |rules, now| {
            let mut config = Config::default();
            config.store = rules;
            Rig::open_with(&directory, config, now)
        });
    }
}
