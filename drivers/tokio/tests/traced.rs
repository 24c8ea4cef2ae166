//! The wrapper behind every driver's `--trace FILE`.

use std::fs;

use nostr_sansio::mesh::{Config, Input, Mesh};
use nostr_sansio::trace::Trace;
use nostr_sansio::{Machine, RequestId, Seed};

use common::{at_ms, note};
use nostr_sansio_tokio::Traced;

fn publish(n: u64) -> Input {
    Input::Publish { request: RequestId(n), event: note(n) }
}

#[test]
fn each_step_is_on_disk_before_its_actions_are_carried_out() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("trace");
    let mut mesh = Traced::<Mesh>::new(Config::default(), Seed::insecure(1), Some(&path)).unwrap();
    for n in 1..=3 {
        assert_eq!(mesh.handle_input(at_ms(n), publish(n)).len(), 1);
        let replayed = Trace::<Mesh>::open(&fs::read(&path).unwrap()).unwrap().replay().unwrap();
        assert_eq!(replayed.retained_state(), mesh.retained_state());
        assert_eq!(replayed.retained_state().cached_events as u64, n);
    }
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_a_trace() {
    use std::os::unix::fs::PermissionsExt;
    let directory = tempfile::tempdir().unwrap();
    let [new, old] = ["new", "old"].map(|name| directory.path().join(name));
    fs::write(&old, "x".repeat(10_000)).unwrap();
    fs::set_permissions(&old, PermissionsExt::from_mode(0o644)).unwrap();
    for path in [&new, &old] {
        Traced::<Mesh>::new(Config::default(), Seed::insecure(1), Some(path)).unwrap();
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(fs::read(new).unwrap(), fs::read(old).unwrap());
}

#[test]
fn a_refused_config_leaves_the_last_trace_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "earlier").unwrap();
    let mut config = Config::default();
    config.max_peers = 0;
    let error = Traced::<Mesh>::new(config, Seed::insecure(1), Some(file.path())).unwrap_err();
    assert!(error.to_string().contains("max_peers"), "{error}");
    assert_eq!(fs::read_to_string(file).unwrap(), "earlier");
}
